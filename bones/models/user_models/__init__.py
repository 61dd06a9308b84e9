"""Loads, wraps and validates a user's model, which is never retrained or modified."""
