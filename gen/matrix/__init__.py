"""Runs the generated tests on every release, each in an environment of its own."""
