"""Scores, intervals, significance tests and rankings, computed from a table of runs."""
