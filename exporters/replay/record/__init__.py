"""What we note in a tracker about each run. docs/internals/stored-format.md specifies it."""
