"""Turns traces into pytest files, and holds the rig that they run on."""
