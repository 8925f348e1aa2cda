"""Builds vLLM's own engine around a stand-in executor. All that needs its internals is here."""
