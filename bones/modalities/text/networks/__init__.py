"""The classifier on tokens, in the forms that the game and the explainers need."""
