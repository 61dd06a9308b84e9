"""Trains networks. Only `loop` imports Lightning, which takes seconds."""
