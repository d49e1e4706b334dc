"""What can be said of a run without a tracker: its summary, and whether it meets `--require`."""
