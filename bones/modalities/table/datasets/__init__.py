"""The built-in tabular datasets."""
