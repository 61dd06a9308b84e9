"""Metrics, which score attributions with one number per instance."""
