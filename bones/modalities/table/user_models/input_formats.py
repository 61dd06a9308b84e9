"""Lists the formats, such as frames and arrays, in which a model may take its rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from bones.modalities.table.columns import Column, Floats, decoded_array, decoded_frame, typed_array
from bones.modalities.table.user_models.containers import Container, PandasFrame
from bones.modalities.table.user_models.estimators import (
    fitted_names,
    inner_names,
    is_fitted_without_names,
    matching_columns,
    require_width,
)
from bones.modalities.table.user_models.fitted_categories import fitted_categories
from bones.modalities.table.user_models.in_memory import UserRows
from bones.models.trees.readers.choice import reader_of
from bones.models.user_models.user_code import base_libraries
from bones.support.errors import BonesError

InputFormat = Callable[[Sequence[Column], Floats], Any]
"""Decodes encoded rows [N, columns] into a frame, an array or another container."""


def input_formats(
    estimator: Any, columns: Sequence[Column], takes: str, user: UserRows | None
) -> tuple[list[InputFormat], list[int]]:
    """Returns the formats to try, most likely first, and the order in which the model takes the columns.

    `estimator` is None for a function, and `user` is None for data from a file.
    """
    formats, order = _base_formats(estimator, columns, takes, user)
    if estimator is None or user is not None:
        return formats, order
    # A file has no dtypes, and a booster anywhere in the model may have been fitted on pandas categories.
    fitted = {each.column for each in fitted_categories(estimator, columns) if each.needs_dtype}
    named = {each.name for each in columns if each.name in fitted}
    texts = {each.name for each in columns if each.kind == "category"}
    subsets = [names for names in (named, named | texts) if fitted and names]
    return [partial(_with_categories, each, names) for each in formats for names in subsets] + formats, order


def _base_formats(
    estimator: Any, columns: Sequence[Column], takes: str, user: UserRows | None
) -> tuple[list[InputFormat], list[int]]:
    container, in_data = user.container if user else None, [column.name for column in columns]
    labels = in_data if user is None else user.labels
    is_flat = container is None or container.is_flat
    is_sparse = takes == "sparse" or (container is not None and container.kind == "sparse")
    if estimator is not None and is_flat and not is_sparse:
        if names := fitted_names(estimator, labels or in_data):
            if labels is None and set(names) != set(in_data):  # An array's columns are matched by position.
                require_width(len(names), in_data)
                labels = names
            order = matching_columns(names, labels or in_data)
            return _frames_by_name(estimator, names, container, is_from_step=False), order
        if labels and (names := inner_names(estimator, labels)):
            order = matching_columns(names, labels)
            return _frames_by_name(estimator, names, container, is_from_step=True), order
    if width := is_flat and getattr(estimator, "n_features_in_", None):
        require_width(width, in_data)
    return _formats_without_names(estimator, columns, takes, container), list(range(len(columns)))


def array_format(decode: InputFormat, container: Container | None) -> InputFormat:
    """Returns a format that applies `decode`, and reshapes the result like the user's rows."""
    if container is None:
        return decode
    return lambda columns, rows: container.to_user_shape(decode(columns, rows))


def integer_array(columns: Sequence[Column], rows: Floats) -> NDArray[np.int64]:
    """Casts to integers, for ids that became floats because of a background such as `np.zeros`."""
    cells = typed_array(columns, rows)
    if cells.dtype.kind != "f" or not (cells % 1 == 0).all():
        raise BonesError("The model takes whole numbers, and the data has fractions or missing cells.")
    return cells.astype(np.int64)


def is_text(column: Column) -> bool:
    """Returns whether the column's values are not numbers."""
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    return column.kind in ("category", "date") and not pd.api.types.is_numeric_dtype(dtype)


def _frames_by_name(
    estimator: Any, names: list[str], container: Container | None, is_from_step: bool
) -> list[InputFormat]:
    """Returns two formats: a frame with the model's feature `names`, and one with the data's.

    `is_from_step` says that the names came from a nested step of the model.
    """
    renamed = partial(_frame_with_names, estimator, names)
    if container is not None and not container.labels:
        return [renamed]
    as_given = decoded_frame if container is None else container.convert
    if reader_of(estimator) is not None:  # Trees are read through pandas, and predict the same in both.
        return [renamed, as_given]
    # A step may have seen rewritten names, and a model may depend on polars or on labels that are not text.
    is_plain_pandas = container is None or (isinstance(container, PandasFrame) and container.has_text_labels)
    return [renamed, as_given] if is_plain_pandas and not is_from_step else [as_given, renamed]


def _formats_without_names(
    estimator: Any, columns: Sequence[Column], takes: str, container: Container | None
) -> list[InputFormat]:
    """Returns the formats that `takes` allows, or else all that may work, usually with the user's first."""
    # Files and nested lists have no format of their own, and rows with several axes cannot be a frame.
    users: list[InputFormat] = [] if container is None or container.kind == "list" else [container.convert]
    frames: list[InputFormat] = [decoded_frame] if container is None or container.is_flat else []
    arrays = [array_format(decode, container) for decode in (decoded_array, typed_array, integer_array)]
    is_frame = container is not None and bool(container.labels)
    requested = users if container is not None and takes == ("frame" if is_frame else container.kind) else []
    if takes == "sparse":
        return requested or [lambda columns, rows: sparse.csr_matrix(arrays[0](columns, rows))]
    if takes == "array":
        return requested + arrays
    if takes == "frame" and (requested or container is None or not hasattr(estimator, "fit")):
        return requested + frames or arrays
    if requested:
        return requested
    # scikit-learn would warn of a frame's names in every call, if it was fitted without any.
    if container is not None and container.has_text_labels and is_fitted_without_names(estimator):
        return arrays + users
    is_function_of_text = not hasattr(estimator, "fit") and any(map(is_text, columns))
    return users + frames + arrays if is_frame or is_function_of_text else users + arrays + frames


def _frame_with_names(estimator: Any, names: list[str], columns: Sequence[Column], rows: Floats) -> Any:
    frame = decoded_frame(columns, rows)
    if base_libraries(estimator) & {"xgboost", "lightgbm"}:  # They take text only as categories.
        coded = [each for each in columns if each.kind == "category" and each.dtype != "category"]
        frame = frame.astype(
            {each.name: pd.CategoricalDtype(sorted(set(each.cells.dropna()))) for each in coded}
        )
    return frame.set_axis(names, axis=1)


def _with_categories(to_format: InputFormat, names: set[str], columns: Sequence[Column], rows: Floats) -> Any:
    """Returns the frame from `to_format`, with the columns in `names` as pandas categoricals."""
    if not isinstance(frame := to_format(columns, rows), pd.DataFrame):
        raise BonesError("The model was fitted on pandas categories, which only a DataFrame can hold.")
    for label, column in zip(frame.columns, columns, strict=True):
        if column.name in names and frame[label].dtype != "category":
            cells = frame[label] if column.cells is None else pd.Series(column.cells)
            levels = pd.Index(sorted(set(cells.dropna())))
            are_integers = levels.dtype.kind == "f" and (levels % 1 == 0).all()
            frame[label] = pd.Categorical(frame[label], levels.astype(int) if are_integers else levels)
    return frame
