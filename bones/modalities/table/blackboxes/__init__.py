"""The built-in models for tables."""
