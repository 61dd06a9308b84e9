"""A common representation of tree ensembles, independent of the library that trained them."""
