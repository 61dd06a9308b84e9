"""Texts: the players are spans of whole words. In shapes, L is a number of tokens and W a token's width."""
