"""Plain games, which have neither a dataset nor a black box."""
