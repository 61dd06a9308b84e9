"""The error that users are meant to read, and the parts of its messages."""

import traceback
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any


class BonesError(Exception):
    """A fault that the user can mend. The command line shows its message as one line, with no traceback.

    Examples:
        >>> import bones
        >>> try:
        ...     bones.explain(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], budget=0)
        ... except bones.BonesError as error:
        ...     print(error)
        budget must be a whole number of at least 1, not 0.
    """


class Terminated(SystemExit):
    """A signal of that `number` has asked the process to end."""

    def __init__(self, number: int) -> None:
        super().__init__(128 + number)


@contextmanager
def exit_as_error() -> Iterator[None]:
    """Inside, a user's code that calls `sys.exit` fails its own job, and does not end the program."""
    try:
        yield
    except Terminated:
        raise
    except SystemExit as stop:
        frame = traceback.extract_tb(stop.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise BonesError(
            f"sys.exit({stop.code!r}) was called in {place}. Return or raise an error instead."
        ) from stop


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
    """A sentence that names the choices, the likeliest first."""
    close = get_close_matches(str(word), choices, n=1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return f"{guess}Choices: {', '.join(sorted(choices)) or 'none'}."


def first_few(names: Sequence[str], most: int) -> str:
    """Names with commas between them, and an ellipsis if there are more than `most`."""
    return ", ".join([*names[:most], "..."] if len(names) > most else names)


def as_list(value: Any) -> list[Any]:
    """A setting that takes a list also takes one item, or null."""
    is_many = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
    return list(value) if is_many else [] if value is None else [value]


def not_known(key: str, value: object, choices: Collection[str]) -> BonesError:
    """The error for a name that is none of the `choices`."""
    return BonesError(f"{key}={value} is not known. {suggest(value, choices)}")
