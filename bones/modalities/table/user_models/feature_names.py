"""Finds a model's feature names, and matches them to the data's columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from bones.modalities.table.user_models.pipelines import parts_of
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.models.trees.readers.choice import reader_of
from bones.support.errors import BonesError, describe, first_few

# These attributes belong to scikit-learn, LightGBM (two), CatBoost and XGBoost's booster.
_NAMES = ("feature_names_in_", "feature_name_", "feature_name", "feature_names_", "feature_names")
_DROP_ADVICE = "Leave out what it does not take (on the command line, with dataset.drop)."
_ABOUT_COLUMNS = re.compile(r"(?<![a-z])(column|feature|name|order)s?(?![a-z])", re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)


def fitted_names(model: Any, columns: Sequence[str]) -> list[str] | None:
    """Returns the model's feature names in its order, if it has any. `columns` are the data's names."""
    found = next((each for name in _NAMES if (each := getattr(model, name, None)) is not None), None)
    if found is None and hasattr(getattr(model, "model", None), "exog_names"):  # statsmodels
        found = model.model.exog_names
        is_usable = not hasattr(model.model, "formula") and set(found) == set(columns)
        return list(found) if is_usable else None
    names = [] if found is None else list(map(str, found() if callable(found) else found))
    # LightGBM and CatBoost generate names for an array.
    generated = [[template.format(index) for index in range(len(names))] for template in ("Column_{}", "{}")]
    return None if names in generated and set(names) != set(columns) else names


def inner_names(model: Any, columns: Sequence[str]) -> list[str] | None:
    """Returns a nested step's feature names. It may see other columns, so they must match the data's."""
    wanted = sorted(map(normalised_name, columns))
    inner = (fitted_names(part, columns) for part in parts_of(model))
    return next((names for names in inner if names and sorted(map(normalised_name, names)) == wanted), None)


def is_fitted_without_names(model: Any) -> bool:
    """Returns whether the model's library records feature names, and no part of the model has any."""
    would_remember = hasattr(model, "n_features_in_") or reader_of(model) is not None
    return would_remember and not any(fitted_names(part, ()) for part in parts_of(model))


def matching_columns(wanted: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Returns the column index of each `wanted` feature. Libraries rewrite spaces and punctuation."""
    positions, found = {name: position for position, name in enumerate(columns)}, dict[str, str]()
    for spelling in (str, _with_underscores, _without_separators, normalised_name):
        of_model = _by_spelling(set(wanted) - set(found), spelling)
        of_data = _by_spelling(set(columns) - set(found.values()), spelling)
        found |= {of_model[key]: of_data[key] for key in of_model.keys() & of_data.keys()}
    faults = []
    if lacking := [name for name in wanted if name not in found]:
        faults.append(f"The data lacks {', '.join(lacking[:20])}.")
    if extra := [name for name in columns if name not in found.values()]:
        faults.append(f"The model has never seen {', '.join(extra[:20])}. {_DROP_ADVICE}")
    if faults:
        raise BonesError(f"The model's features are not the data's. {' '.join(faults)}")
    return [positions[found[name]] for name in wanted]


def _by_spelling(names: Iterable[str], spelling: Callable[[str], str]) -> dict[str, str]:
    """Maps each normalised spelling to its name, except for spellings that several names share."""
    keys = {name: spelling(name) for name in names}
    counts = Counter(keys.values())
    return {key: name for name, key in keys.items() if counts[key] == 1}


def _with_underscores(name: str) -> str:
    """Rewrites a name as LightGBM does."""
    return name.replace(" ", "_")


def _without_separators(name: str) -> str:
    """Removes whatever may join the levels of a label such as `('pay', '%')`."""
    return re.sub(r"[\s_,'\"()]+", "", name)


def require_width(expected: int, columns: Sequence[str]) -> None:
    """Raises unless the data has the `expected` number of columns."""
    if expected != len(columns):
        found = f"{len(columns)}: {first_few(columns, 20)}"
        advice = f" {_DROP_ADVICE}" if len(columns) > expected else ""
        raise BonesError(f"The model takes {expected} features, and the data has {found}.{advice}")


def normalised_name(name: object) -> str:
    """Returns the name without the case, spaces and punctuation that libraries rewrite."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def check_names_can_be_dropped(function: PredictFunction, frame: pd.DataFrame) -> None:
    """Raises if the model rejects the `frame`'s columns, since passing an array would bypass that check."""
    if is_fitted_without_names(function.estimator):
        return
    if error := _error_about_columns(function.call, frame):
        raise BonesError(
            f'The model rejects the columns {first_few(list(map(str, frame.columns)), 20)}: "{error[:500]}" '
            "Give it the columns that it was fitted on, in their order. If it is right to pass these as a "
            "plain array, say takes='array' (on the command line, blackbox.takes=array)."
        )


def _error_about_columns(call: Callable[[Any], Any], frame: pd.DataFrame) -> str | None:
    """Returns the model's error on the frame, unless it only shows that the model needs an array.

    Code for arrays, such as `rows[:, 0]`, fails in the same way under any column names, and its error does
    not mention columns.
    """
    if (error := _error(call, frame)) is None:
        return None
    renamed = _error(call, frame.set_axis([f"other{position}" for position in range(frame.shape[1])], axis=1))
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
