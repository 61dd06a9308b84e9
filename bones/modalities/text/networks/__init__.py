"""The text classifier, in the forms that the game and the explainers need."""
