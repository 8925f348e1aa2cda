"""Judges the logs that the observer writes in real servers. It needs no vLLM."""
