"""Exports from inside a training."""
