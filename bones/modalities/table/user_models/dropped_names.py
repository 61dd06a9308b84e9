"""Guards the step from named columns to a bare array, which passes by a model's own check of the names."""

import re
from collections.abc import Callable
from typing import Any

import pandas as pd

from bones.modalities.table.user_models.feature_names import is_fitted_without_names
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.support.errors import BonesError, describe, first_few

_AS_ARRAY = "takes='array' (on the command line, blackbox.takes=array)"
_ABOUT_COLUMNS = re.compile(r"(?<![a-z])(column|feature|name|order)s?(?![a-z])", re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)


def check_names_can_be_dropped(method: PredictFunction, frame: pd.DataFrame) -> None:
    """Refuses a model that is about to get the `frame`'s cells as an array, if it objects to the columns."""
    if not is_fitted_without_names(method.owner) and (objection := _objection_to_columns(method.call, frame)):
        raise BonesError(
            f'The model rejects the columns {_listed(frame)}: "{objection[:500]}" Give it the columns that '
            f"it was fitted on, in their order. If it is right to hand it these as a bare array, say "
            f"{_AS_ARRAY}."
        )


def _objection_to_columns(call: Callable[[Any], Any], frame: pd.DataFrame) -> str | None:
    """The model's error on the frame, unless that only shows that it was written for arrays.

    Code for arrays, such as `rows[:, 0]`, fails alike whatever the columns are called, and never speaks of
    them.
    """
    if (error := _error(call, frame)) is None:
        return None
    renamed = _error(call, frame.set_axis([f"other{place}" for place in range(frame.shape[1])], axis=1))
    message = describe(error)
    is_alike = renamed is not None and _ADDRESS.sub("", describe(renamed)) == _ADDRESS.sub("", message)
    lacks_a_name = isinstance(error, KeyError) and any(isinstance(key, str) for key in error.args)
    return message if not is_alike or lacks_a_name or _ABOUT_COLUMNS.search(message) else None


def _error(call: Callable[[Any], Any], frame: pd.DataFrame) -> Exception | None:
    try:
        call(frame.copy())
    except Exception as error:
        return error
    return None


def _listed(frame: pd.DataFrame) -> str:
    return first_few(list(map(str, frame.columns)), 20)
