"""The neural explainers for images."""
