"""The error that users are meant to read, and the checks on settings that raise it."""

import math
from collections.abc import Collection
from difflib import get_close_matches
from typing import Any


class BonesError(Exception):
    """A fault that the user can mend. The command line shows its message as one line, with no traceback."""


def describe(error: BaseException) -> str:
    """Any error as one line."""
    if isinstance(error, BonesError):
        text = str(error)
    elif isinstance(error, KeyboardInterrupt | SystemExit):
        text = "Interrupted."
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    else:
        text = f"{type(error).__name__}: {error}"
    return " ".join(text.split())


def suggest(word: object, choices: Collection[str]) -> str:
    """A sentence that names the choices, the likeliest first."""
    close = get_close_matches(str(word), choices, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choices: {', '.join(sorted(choices)) or 'none'}."


def listed(value: object) -> list[Any]:
    """A setting that takes a list also takes one item, or null."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def require_choice(key: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise BonesError(f"{key}={value} is not known. {suggest(value, choices)}")


def require_whole(key: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise BonesError(f"{key} must be a whole number of at least {minimum}, not {value!r}.")


def require_positive(key: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise BonesError(f"{key} must be a number above 0, not {value!r}.")


def require_fraction(key: str, value: object) -> None:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < 1:
        raise BonesError(f"{key} must be at least 0 and below 1, not {value!r}.")


def require_flag(key: str, value: object) -> None:
    if not isinstance(value, bool):
        raise BonesError(f"{key} must be true or false, not {value!r}.")
