"""Compares a run with what a tracker holds, and sends what is missing. Names no tracker."""
