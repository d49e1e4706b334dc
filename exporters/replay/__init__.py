"""Compares a run with what a tracker holds, and sends what is missing. Names no tracker.

`replayer` takes each run through candidates -> identify -> decide -> plan -> apply, and `verify` shares the first two.
`live` is the search among runs that others logged.
"""
