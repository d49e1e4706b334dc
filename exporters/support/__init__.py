"""Plumbing that several parts share, and that makes no decision about a run."""
