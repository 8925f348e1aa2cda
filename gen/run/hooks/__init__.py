"""The pytest hooks that gen/rig/plugin.py registers, one job in each module."""
