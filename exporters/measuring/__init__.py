"""Measures of a run, such as `max(kl)`, and the requirements that are made of them."""
