"""Runs one explainer on one problem, and checks an explainer against the axioms."""
