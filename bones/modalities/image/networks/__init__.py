"""Plain torch modules that read images."""
