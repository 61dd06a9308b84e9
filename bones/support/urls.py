"""Removes credentials from URLs before they are printed, logged or exported. Light to import."""

import re

# A database's password may hold a slash, so a user name and a colon reach to the last @.
USER_INFO = re.compile(r"(?<=://)(?:[^/\s:@]*:[^\s\"]*|[^/\s]*)@")
PASSWORD = re.compile(r"(://[^/\s:@]*):(?!\d+/)[^\s\"]*@")
QUERY = re.compile(r"(://[^\s?\"']*)\?[^\s\"']*")


def without_password(text: str) -> str:
    """The text, with no user, password or query in any of its URLs. A query may hold a token."""
    return QUERY.sub(r"\1", USER_INFO.sub("", text))
