"""Writes a finding as a folder that runs without kvspec."""
