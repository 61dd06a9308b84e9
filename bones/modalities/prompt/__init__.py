"""Prompts: which of its sources made a language model give an answer."""
