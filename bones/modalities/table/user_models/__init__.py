"""Adapts a user's tabular model and rows to a black box and a dataset."""
