"""Writes a spec as TLA+, from the IR, with a config for TLC."""
