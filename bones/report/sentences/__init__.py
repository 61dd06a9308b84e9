"""The report's conclusions in words."""
