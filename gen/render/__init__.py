"""Renders traces and tours as pytest files and as pages of the manual."""
