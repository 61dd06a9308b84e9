"""The image classifier, and its evaluation without some regions."""
