"""The `kvspec` command."""
