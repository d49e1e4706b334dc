"""What can be said of a run without a tracker: its summary, its measures, and whether it meets `--require`."""
