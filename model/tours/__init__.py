"""Paths through a scenario's graph that between them cover its goals."""
