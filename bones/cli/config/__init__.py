"""Composes and validates Hydra's configuration, and builds the objects that it describes."""
