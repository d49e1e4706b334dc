"""What the reader and the replay do with a run's entries: store them, stream them and sum them up."""
