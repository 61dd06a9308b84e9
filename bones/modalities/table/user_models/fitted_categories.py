"""Finds the categories that a model was fitted with."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Column
from bones.modalities.table.reader.grid import trimmed
from bones.modalities.table.user_models.estimators import nested_parts, normalised_name, parts_of
from bones.models.trees.readers.boosters import decode_categories, stored_categories
from bones.models.user_models.user_code import ESTIMATOR_LIBRARIES, library_of
from bones.support.errors import BonesError

MISSING_PLACEHOLDERS = ("nan", "NaN", "None", "NA", "missing", "Missing", "unknown", "Unknown", "-999", "")
"""Strings that commonly replace missing values for a model that does not accept NaN."""


@dataclass(frozen=True)
class FittedCategories:
    """The categories of one feature, as the model stores them.

    Attributes:
        column: The name of the data's column, or None if the model does not show which it is.
        categories: The categories, as text or numbers.
        needs_dtype: Whether the model needs the feature as a pandas categorical.
        is_partial: Whether the model may have been fitted with other categories too.
    """

    column: str | None
    categories: list[Any]
    needs_dtype: bool = False
    is_partial: bool = False

    @cached_property
    def texts(self) -> dict[str, str]:
        """The text categories, keyed by the value that the reader makes of each. An exact match wins."""
        texts = [each for each in self.categories if isinstance(each, str)]
        return {trimmed(text): text for text in texts} | {text: text for text in texts}


def fitted_categories(model: Any, columns: Sequence[Column]) -> list[FittedCategories]:
    """Returns the categories of scikit-learn's encoders and of boosters, anywhere in a pipeline."""
    found = []
    for part, features in _with_features(model):
        for feature, stored in _categories_by_feature(part, features, columns):
            categories = [each for each in np.ravel(np.asarray(stored, dtype=object)) if not pd.isna(each)]
            name = column.name if (column := _column_of(feature, columns)) else None
            is_catboost = hasattr(part, "get_cat_feature_indices")
            needs_dtype = not is_catboost and not hasattr(part, "categories_")
            found.append(FittedCategories(name, categories, needs_dtype, is_partial=is_catboost))
    return found


def number_in(cell: object) -> int | float | None:
    """Parses a value as a number, or returns None. An integer keeps all its digits."""
    text = str(cell).strip()
    try:
        return int(text.removesuffix(".0")) if re.fullmatch(r"-?[0-9]+(\.0)?", text) else float(text)
    except ValueError:
        return None


def has_custom_steps(model: Any) -> bool:
    """Returns whether an unknown step may convert values before an encoder sees them."""
    known = ESTIMATOR_LIBRARIES - {"catboost"}  # CatBoost converts and hashes its categories internally.
    return any(library_of(part) not in known or getattr(part, "func", None) for part in parts_of(model))


def _column_of(feature: str | None, columns: Sequence[Column]) -> Column | None:
    """Returns the column of a feature, whose name a `ColumnTransformer` may have prefixed."""
    names = [] if feature is None else map(normalised_name, (feature, str(feature).partition("__")[2]))
    return next((each for name in names for each in columns if normalised_name(each.name) == name), None)


def _with_features(model: Any) -> Iterator[tuple[Any, Sequence[str]]]:
    """Yields each part of the model with its feature names, or else those of its pipeline."""
    passed_on: dict[int, Sequence[str]] = {}
    for part, parent in nested_parts(model):
        names = getattr(part, "feature_names_in_", None)
        features = passed_on.get(id(parent), ()) if names is None else list(names)
        # Only a pipeline passes its columns on in order. Other containers select among them.
        if hasattr(part, "steps") and not _selects_columns(part):
            passed_on[id(part)] = features
        yield part, features


def _selects_columns(pipeline: Any) -> bool:
    return any(hasattr(step, "transformers") or getattr(step, "func", None) for _, step in pipeline.steps)


def _categories_by_feature(
    part: Any, features: Sequence[str], columns: Sequence[Column]
) -> Iterator[tuple[str | None, Sequence[Any]]]:
    fields = getattr(part, "__dict__", {})
    if isinstance(stored := fields.get("categories_"), list):
        yield from _named(stored, features)
    elif isinstance(stored := fields.get("pandas_categorical"), list):
        positions = sorted(part.params.get("categorical_column") or ())
        yield from _named(stored, [part.feature_name()[position] for position in positions])
    elif library_of(part) == "xgboost" and "c" in (getattr(part, "feature_types", None) or ()):
        yield from _of_xgboost(part, columns)
    elif hasattr(part, "get_cat_feature_indices") and part.is_fitted():
        yield from _of_catboost(part, columns)


def _named(stored: list[Any], names: Sequence[str]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    return zip(names if len(names) == len(stored) else [None] * len(stored), stored, strict=True)


def _of_xgboost(booster: Any, columns: Sequence[Column]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    """Before version 3.1, a booster records which features are categorical, but not their categories."""
    if not hasattr(booster, "feature_names"):  # An estimator's booster is visited separately.
        return
    stored = stored_categories(booster) or [None] * len(booster.feature_types)
    for name, kind, array in zip(booster.feature_names or (), booster.feature_types, stored, strict=False):
        if kind == "c":
            yield name, [] if array is None else _decoded(array, _column_of(name, columns))


def _decoded(stored: Any, column: Column | None) -> list[Any]:
    """XGBoost 3.2 handles non-ASCII categories correctly only if a frame has exactly those of training."""
    if column is None or column.kind != "category":
        return decode_categories(stored, []) or []
    given = list(map(str, column.dtype.categories)) if column.dtype == "category" else sorted(column.levels)
    if (categories := decode_categories(stored, [given, sorted([*given, *column.missing_words])])) is None:
        raise BonesError(
            f"The categories of {column.name!r} are not those that the model was fitted with, or not in "
            "their order. This version of XGBoost then mistakes categories that are not ASCII for one "
            "another. Use a file with all the model's categories, or fit the model on ASCII names."
        )
    return categories


def _of_catboost(model: Any, columns: Sequence[Column]) -> Iterator[tuple[str | None, Sequence[Any]]]:
    """CatBoost stores only hashes. A category is known if it reaches other leaves than an unseen one."""
    features = [normalised_name(name) for name in model.feature_names_]
    is_numbered = features == [str(position) for position in range(len(columns))]
    for position, column in enumerate(columns):
        name = str(position) if is_numbered else normalised_name(column.name)
        feature = features.index(name) if name in features else None
        if feature in model.get_cat_feature_indices():
            written = [*column.levels, *column.spellings]
            as_numbers = [str(number_in(each)) for each in written if column.has_digits]
            placeholders = MISSING_PLACEHOLDERS if column.missing_words and column.kind == "category" else ()
            categories = list(dict.fromkeys([*written, *as_numbers, *column.missing_words, *placeholders]))
            rows = np.full((len(categories) + 1, len(features)), "0", dtype=object)
            rows[:, feature] = [*categories, "no such category"]
            leaves = model.calc_leaf_indexes(rows)
            is_known = (leaves[:-1] != leaves[-1]).any(axis=1)
            yield column.name, list(compress(categories, is_known))
