"""Marginal removal on tables: the general game, and the shortcuts for perceptrons and trees."""
