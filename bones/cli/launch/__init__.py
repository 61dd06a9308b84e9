"""Runs the jobs of a run or a sweep, and summarises their outcomes."""
