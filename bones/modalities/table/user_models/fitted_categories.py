"""Finds the categories that a fitted model has learnt."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Column
from bones.modalities.table.reader.grid import trimmed
from bones.modalities.table.user_models.feature_names import loose_name
from bones.modalities.table.user_models.pipelines import nested_parts, parts_of
from bones.models.user_models.user_code import ESTIMATOR_LIBRARIES, library_of
from bones.support.errors import BonesError

USUAL_FILLERS = ("nan", "NaN", "None", "NA", "missing", "Missing", "unknown", "Unknown", "-999", "")
"""Words that people put in place of missing cells, for a model that takes no NaN."""


@dataclass(frozen=True)
class Vocabulary:
    """One feature's `words`, text or numbers. `column` is None if the model does not tell which it is.

    A feature that `needs_dtype` must be a pandas category. A vocabulary that `is_partial` may lack words that
    the model learnt.
    """

    column: str | None
    words: list[Any]
    needs_dtype: bool = False
    is_partial: bool = False

    @cached_property
    def texts(self) -> dict[str, str]:
        """The words that are text, by the cell that each is read as. An exact match wins."""
        words = [word for word in self.words if isinstance(word, str)]
        return {trimmed(word): word for word in words} | {word: word for word in words}


def vocabularies_of(model: Any, columns: Sequence[Column]) -> list[Vocabulary]:
    """Those of scikit-learn's encoders and of the boosters, wherever they lie in a pipeline."""
    found = []
    for part, features in _with_features(model):
        for feature, words in _learnt(part, features, columns):
            words = [word for word in np.ravel(np.asarray(words, dtype=object)) if not pd.isna(word)]
            name = column.name if (column := _column_of(feature, columns)) else None
            is_catboost = hasattr(part, "get_cat_feature_indices")
            needs_dtype = not is_catboost and not hasattr(part, "categories_")
            found.append(Vocabulary(name, words, needs_dtype, is_partial=is_catboost))
    return found


def number_in(cell: object) -> int | float | None:
    """The number that a cell is or spells, exact if it is whole."""
    text = str(cell).strip()
    try:
        return int(text.removesuffix(".0")) if re.fullmatch(r"-?[0-9]+(\.0)?", text) else float(text)
    except ValueError:
        return None


def runs_own_code(model: Any) -> bool:
    """Whether a step of the user's own may convert cells before an encoder sees them."""
    known = ESTIMATOR_LIBRARIES - {"catboost"}  # CatBoost converts and hashes its categories internally.
    return any(library_of(part) not in known or getattr(part, "func", None) for part in parts_of(model))


def _column_of(feature: str | None, columns: Sequence[Column]) -> Column | None:
    """The column behind a feature, whose name a `ColumnTransformer` may have given a prefix."""
    names = [] if feature is None else map(loose_name, (feature, str(feature).partition("__")[2]))
    return next((each for name in names for each in columns if loose_name(each.name) == name), None)


def _with_features(model: Any) -> Iterator[tuple[Any, Sequence[str]]]:
    """Each part with its features' names, or else with those of the pipeline around it."""
    handed_on: dict[int, Sequence[str]] = {}
    for part, holder in nested_parts(model):
        names = getattr(part, "feature_names_in_", None)
        features = handed_on.get(id(holder), ()) if names is None else list(names)
        # Only a pipeline hands its columns on in their order. Others pick among them.
        if hasattr(part, "steps") and not _picks_columns(part):
            handed_on[id(part)] = features
        yield part, features


def _picks_columns(pipeline: Any) -> bool:
    return any(hasattr(step, "transformers") or getattr(step, "func", None) for _, step in pipeline.steps)


def _learnt(
    part: Any, features: Sequence[str], columns: Sequence[Column]
) -> Iterator[tuple[str | None, Sequence[Any]]]:
    fields = getattr(part, "__dict__", {})
    if isinstance(learnt := fields.get("categories_"), list):
        yield from _named(learnt, features)
    elif isinstance(learnt := fields.get("pandas_categorical"), list):
        places = sorted(part.params.get("categorical_column") or ())
        yield from _named(learnt, [part.feature_name()[place] for place in places])
    elif library_of(part) == "xgboost" and "c" in (getattr(part, "feature_types", None) or ()):
        yield from _of_xgboost(part, columns)
    elif hasattr(part, "get_cat_feature_indices") and part.is_fitted():
        yield from _of_catboost(part, columns)


def _named(learnt: list[Any], names: Sequence[str]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    return zip(names if len(names) == len(learnt) else [None] * len(learnt), learnt, strict=True)


def _of_xgboost(booster: Any, columns: Sequence[Column]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    """A booster from before version 3.1 knows which features are categories, and no more."""
    if not hasattr(booster, "feature_names"):  # An estimator's booster is one of its parts.
        return
    remembered = {}
    if hasattr(booster, "get_categories"):
        remembered = dict(booster.get_categories(export_to_arrow=True).to_arrow() or ())
    for name, kind in zip(booster.feature_names or (), booster.feature_types, strict=False):
        if kind == "c":
            stored = remembered.get(name)
            yield name, [] if stored is None else _uncut(stored, _column_of(name, columns))


def _uncut(stored: Any, column: Column | None) -> list[Any]:
    """The categories in XGBoost's Arrow array.

    Version 3.2 cuts their UTF-8 bytes at the offsets of their characters. With any text beyond ASCII, it then
    answers rightly only for a frame with the very categories of its training, so others are refused.
    """
    pieces = stored.cast("binary").to_pylist() if "string" in str(stored.type) else []
    if b"".join(pieces).isascii():
        return list(stored.to_pylist())
    if column is None or column.kind != "category":
        return []
    if any(not level.isascii() and level.encode() in pieces for level in column.levels):
        return [piece.decode() for piece in pieces]
    own = list(map(str, column.dtype.categories)) if column.dtype == "category" else sorted(column.levels)
    for words in (own, sorted([*own, *column.missing_words])):
        joined, offsets = "".join(words).encode(), accumulate(map(len, words), initial=0)
        if pieces == [joined[start:end] for start, end in pairwise(offsets)]:
            return words
    raise BonesError(
        f"The categories of {column.name!r} are not those that the model was fitted with, or not in their "
        "order. This version of XGBoost then mistakes categories that are not ASCII for one another. Use a "
        "file with all the model's categories, or fit the model on ASCII names."
    )


def _of_catboost(model: Any, columns: Sequence[Column]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    """CatBoost keeps only hashes. It knows a spelling that reaches other leaves than an unknown one."""
    features = [loose_name(name) for name in model.feature_names_]
    is_numbered = features == [str(place) for place in range(len(columns))]
    for place, column in enumerate(columns):
        name = str(place) if is_numbered else loose_name(column.name)
        feature = features.index(name) if name in features else None
        if feature in model.get_cat_feature_indices():
            written = [*column.levels, *column.spellings]
            as_numbers = [str(number_in(word)) for word in written if column.has_digits]
            fillers = USUAL_FILLERS if column.missing_words and column.kind == "category" else ()
            words = list(dict.fromkeys([*written, *as_numbers, *column.missing_words, *fillers]))
            rows = np.full((len(words) + 1, len(features)), "0", dtype=object)
            rows[:, feature] = [*words, "no such category"]
            leaves = model.calc_leaf_indexes(rows)
            yield column.name, np.array(words, dtype=object)[(leaves[:-1] != leaves[-1]).any(axis=1)].tolist()
