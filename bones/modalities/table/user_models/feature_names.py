"""Finds the names of a model's features, and the data's column for each."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pandas as pd

from bones.modalities.table.user_models.pipelines import parts_of
from bones.modalities.table.user_models.predict_functions import PredictFunction
from bones.models.trees.readers.choice import reader_of
from bones.support.errors import BonesError, describe, first_few

# In turn: scikit-learn's, LightGBM's two, CatBoost's, and that of XGBoost's booster.
_NAMES = ("feature_names_in_", "feature_name_", "feature_name", "feature_names_", "feature_names")
_LEAVE_OUT = "Leave out what it does not take (on the command line, with dataset.drop)."
_AS_ARRAY = "takes='array' (on the command line, blackbox.takes=array)"
_ABOUT_COLUMNS = re.compile(r"(?<![a-z])(column|feature|name|order)s?(?![a-z])", re.IGNORECASE)
_ADDRESS = re.compile(r"0x[0-9a-f]+", re.IGNORECASE)


def own_names(model: Any, have: Sequence[str]) -> list[str] | None:
    """The names that the model was fitted with, in its own order. `have` are the data's."""
    found = next((each for name in _NAMES if (each := getattr(model, name, None)) is not None), None)
    if found is None and hasattr(getattr(model, "model", None), "exog_names"):  # statsmodels
        found = model.model.exog_names
        is_usable = not hasattr(model.model, "formula") and set(found) == set(have)
        return list(found) if is_usable else None
    names = [] if found is None else list(map(str, found() if callable(found) else found))
    # LightGBM and CatBoost make names up for an array.
    for made_up in ("Column_{}", "{}"):
        if names == [made_up.format(place) for place in range(len(names))] and set(names) != set(have):
            return None
    return names


def inner_names(model: Any, have: Sequence[str]) -> list[str] | None:
    """Those of a step or a member, which may see other columns, and so count only if they are the data's."""
    wanted = sorted(map(loose_name, have))
    inner = (own_names(part, have) for part in parts_of(model))
    return next((names for names in inner if names and sorted(map(loose_name, names)) == wanted), None)


def is_fitted_without_names(model: Any) -> bool:
    """Whether it is of a library that would remember names, and none of its parts has any."""
    would_remember = hasattr(model, "n_features_in_") or reader_of(model) is not None
    return would_remember and not any(own_names(part, ()) for part in parts_of(model))


def matching_columns(wanted: Sequence[str], have: Sequence[str]) -> list[int]:
    """The place of each of the model's features. Libraries rewrite spaces and punctuation in names."""
    places, found = {name: place for place, name in enumerate(have)}, dict[str, str]()
    for spelling in (str, _with_underscores, _without_separators, loose_name):
        unmatched = set(have) - set(found.values())
        theirs, ours = _by_spelling(set(wanted) - set(found), spelling), _by_spelling(unmatched, spelling)
        found |= {theirs[key]: ours[key] for key in theirs.keys() & ours.keys()}
    faults = []
    if lacking := [name for name in wanted if name not in found]:
        faults.append(f"The data lacks {', '.join(lacking[:20])}.")
    if extra := [name for name in have if name not in found.values()]:
        faults.append(f"The model has never seen {', '.join(extra[:20])}. {_LEAVE_OUT}")
    if faults:
        raise BonesError(f"The model's features are not the data's. {' '.join(faults)}")
    return [places[found[name]] for name in wanted]


def _by_spelling(names: Iterable[str], spelling: Callable[[str], str]) -> dict[str, str]:
    """The names that no other one shares its spelling with."""
    spelt = {name: spelling(name) for name in names}
    counts = Counter(spelt.values())
    return {key: name for name, key in spelt.items() if counts[key] == 1}


def _with_underscores(name: str) -> str:
    """As LightGBM writes a name."""
    return name.replace(" ", "_")


def _without_separators(name: str) -> str:
    """What is left however the levels of a label such as `('pay', '%')` were joined."""
    return re.sub(r"[\s_,'\"()]+", "", name)


def require_width(expected: int, have: Sequence[str]) -> None:
    """Refuses data that has not the `expected` number of columns."""
    if expected != len(have):
        found = f"{len(have)}: {first_few(have, 20)}"
        advice = f" {_LEAVE_OUT}" if len(have) > expected else ""
        raise BonesError(f"The model takes {expected} features, and the data has {found}.{advice}")


def loose_name(name: object) -> str:
    """The name without what libraries rewrite: its case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def check_names_can_be_dropped(method: PredictFunction, frame: pd.DataFrame) -> None:
    """Refuses a model that is about to get the `frame`'s cells as an array, if it objects to the columns."""
    if not is_fitted_without_names(method.owner) and (objection := _objection_to_columns(method.call, frame)):
        names = first_few(list(map(str, frame.columns)), 20)
        raise BonesError(
            f'The model rejects the columns {names}: "{objection[:500]}" Give it the columns that '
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
