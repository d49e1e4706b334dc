"""Finds a source in a tracker: among the runs that we exported, and among those that were logged live."""
