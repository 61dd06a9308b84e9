"""The user's own table: from a file as people save it to typed columns."""
