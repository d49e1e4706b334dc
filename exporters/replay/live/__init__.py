"""Runs that someone else logged: which may be a source's, which are, and what becomes of them."""
