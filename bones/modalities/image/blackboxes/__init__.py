"""The black boxes for images."""
