"""Saves the reproduction of a finding that only a deployment shows, and checks its patch."""
