"""The exception for errors that users can fix, and helpers for its messages."""

import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bones.support.urls import without_password


class BonesError(Exception):
    """An error that the user can fix. The command line shows its message as one line, with no traceback.

    Examples:
        >>> import bones
        >>> try:
        ...     bones.explain(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], budget=0)
        ... except bones.BonesError as error:
        ...     print(error)
        budget must be a whole number of at least 1, not 0.
    """


class Terminated(SystemExit):
    """Raised when the process receives the signal `number`, and must exit."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


@contextmanager
def exit_as_error() -> Iterator[None]:
    """Converts a call of `sys.exit` in a user's code into a `BonesError`, which fails only its own job."""
    try:
        yield
    except Terminated:
        raise
    except SystemExit as stop:
        frame = traceback.extract_tb(stop.__traceback__)[-1]
        location = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise BonesError(
            f"sys.exit({stop.code!r}) was called in {location}. Return or raise an error instead."
        ) from stop


def describe(error: BaseException) -> str:
    """Formats any exception as one line, without the credentials in any URL."""
    if isinstance(error, BonesError):
        text = str(error)
    elif isinstance(error, KeyboardInterrupt | SystemExit):
        text = "Interrupted."
    elif isinstance(error, OSError) and error.strerror:
        text = f"{error.strerror}: {error.filename}" if error.filename else str(error.strerror)
    else:
        text = f"{type(error).__name__}: {error}"
    return without_password(" ".join(text.split()))


@contextmanager
def reworded(failure: str) -> Iterator[None]:
    """Turns any error from a user's code or file into a `BonesError` that starts with `failure`."""
    try:
        yield
    except BonesError:
        raise
    except Exception as error:
        raise BonesError(f"{failure}: {describe(error)[:500]}") from error


def suggest(word: object, choices: Collection[str]) -> str:
    """Returns a sentence that suggests the closest match to `word`, and lists the choices."""
    close = get_close_matches(str(word), choices, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choices: {', '.join(sorted(choices)) or 'none'}."


def first_few(names: Sequence[str], most: int) -> str:
    """Joins the names with commas, with an ellipsis in place of any beyond the first `most`."""
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def as_list(value: Any) -> list[Any]:
    """Converts a setting that may be a list, a single item or None into a list."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_many else [] if value is None else [value]


def not_known(key: str, value: object, choices: Collection[str]) -> BonesError:
    """Returns the error for a value that is not among the `choices`."""
    return BonesError(f"{key}={value} is not known. {suggest(value, choices)}")
