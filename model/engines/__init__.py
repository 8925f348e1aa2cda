"""The engines. Each takes a compiled spec and returns an Outcome."""
