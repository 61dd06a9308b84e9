"""The models that are explained on images."""
