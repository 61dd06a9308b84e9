"""The report's conclusions, as sentences."""
