"""Recognises texts among the inputs of a library call. The library cannot explain them yet."""

from typing import Any, NoReturn

from bones.problem.call import LibraryCall, ModelInputs
from bones.support.errors import BonesError


def _is_text(inputs: ModelInputs) -> bool:
    """A list of strings is one row of a table if the background can have the same columns."""
    x, background = inputs.x, inputs.background
    if not _are_strings(x):
        return isinstance(x, str)
    is_other_length = _are_strings(background) and len(background) != len(x)
    return background is None or isinstance(background, str) or is_other_length


def _are_strings(given: Any) -> bool:
    return isinstance(given, list | tuple) and bool(given) and all(isinstance(each, str) for each in given)


def _refuse(inputs: ModelInputs) -> NoReturn:
    raise BonesError(
        "x is text, which the library cannot explain yet. Use the command line for texts. For a table, give "
        "x and background as arrays or frames [rows, columns]."
    )


CALL = LibraryCall(ModelInputs, _refuse, _is_text)
