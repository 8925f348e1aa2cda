"""Counterexamples: confirming, shrinking, saving and showing them."""
