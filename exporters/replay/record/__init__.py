"""What we note in a tracker about each run. docs/stored-format.md specifies it."""
