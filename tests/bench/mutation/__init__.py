"""Measures the suite by mutating the installed vLLM, in memory. See docs/trust.md."""
