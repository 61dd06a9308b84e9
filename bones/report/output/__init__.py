"""Assembles a report, and writes it to a folder or the terminal."""
