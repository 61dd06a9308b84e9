"""The models that are explained on tables."""
