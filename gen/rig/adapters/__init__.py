"""One package for each bundled connector: its transport, and how the rig holds that back."""
