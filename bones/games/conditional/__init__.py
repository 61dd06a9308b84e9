"""Conditional removal: the distributions that impute removed columns from kept ones, and their game."""
