"""Texts, whose players are runs of whole words. L is a number of tokens, and W a token's width."""
