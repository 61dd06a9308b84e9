"""Exports runs to a file, and imports them into another store."""
