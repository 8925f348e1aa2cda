"""Runs the generated tests and judges their outcomes, for pytest, the review and the matrix."""
