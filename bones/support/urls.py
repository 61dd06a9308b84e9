"""Removes credentials from URLs before they are printed, logged or exported."""

import re

# A database's password may hold a slash, so a match with a colon extends to the last @.
USER_INFO = re.compile(r"(?<=://)(?:[^/\s:@]*:[^\s\"]*|[^/\s]*)@")
PASSWORD = re.compile(r"(://[^/\s:@]*):(?!\d+/)[^\s\"]*@")
QUERY = re.compile(r"(://[^\s?\"']*)\?[^\s\"']*")


def without_password(text: str) -> str:
    """Removes the user, password and query from every URL in the text. A query may contain a token."""
    return QUERY.sub(r"\1", USER_INFO.sub("", text))
