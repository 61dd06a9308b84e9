"""Images: the players are rectangular regions."""
