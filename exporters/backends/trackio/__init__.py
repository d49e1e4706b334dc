"""Trackio, through its local store."""
