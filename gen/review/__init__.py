"""Runs the generated tests on two vLLM source trees, and compares. See docs/reviewing.md."""
