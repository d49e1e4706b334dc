"""Draws runs: `panels` chooses the series, `curves` prepares them, and `figure` draws."""
