"""Writes a spec as TLA+, from the IR, with a config for TLC. docs/trust.md describes the result."""
