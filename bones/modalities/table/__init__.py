"""Tables: the players are columns, or groups of columns."""
