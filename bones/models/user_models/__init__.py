"""The user's own model, which is never retrained or changed."""
