"""Plain torch modules for images."""
