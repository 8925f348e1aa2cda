"""Searches the schedules near a test's own on the real code, for pytest and for the review."""
