"""The neural explainers whose networks read images."""
