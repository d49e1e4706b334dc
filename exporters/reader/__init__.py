"""Turns files into runs. Knows no tracker."""
