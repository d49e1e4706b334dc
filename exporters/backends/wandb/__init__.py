"""Weights & Biases, through its own SDK."""
