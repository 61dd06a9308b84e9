"""The only package that imports Hydra: configuration in, plain objects out."""
