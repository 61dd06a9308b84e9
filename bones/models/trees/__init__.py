"""Trees in one form, whichever library trained them."""
