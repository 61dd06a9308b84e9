"""The forms in which a model may want its rows, the likeliest first."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from bones.modalities.table.columns import Column, Floats, decoded_array, decoded_frame, typed_array
from bones.modalities.table.user_models.containers import Container, PandasFrame
from bones.modalities.table.user_models.feature_names import (
    inner_names,
    is_fitted_without_names,
    matching_columns,
    own_names,
    require_width,
)
from bones.modalities.table.user_models.fitted_categories import vocabularies_of
from bones.modalities.table.user_models.in_memory import UserRows
from bones.models.trees.readers.choice import reader_of
from bones.models.user_models.user_code import base_libraries
from bones.support.errors import BonesError

Form = Callable[[Sequence[Column], Floats], Any]
"""Columns and a game's rows [N, columns] -> the same as a frame, an array or the like."""


def input_formats(
    estimator: Any, columns: Sequence[Column], takes: str, user: UserRows | None
) -> tuple[list[Form], list[int]]:
    """Returns the formats to try, most likely first, and the order in which the model takes the columns.

    `estimator` is None for a function, and `user` is None for data from a file.
    """
    forms, order = _base_formats(estimator, columns, takes, user)
    if estimator is None or user is not None:
        return forms, order
    # A file has no dtypes, and a booster anywhere in the model may have been fitted on pandas categories.
    fitted = {each.column for each in vocabularies_of(estimator, columns) if each.needs_dtype}
    named = {each.name for each in columns if each.name in fitted}
    texts = {each.name for each in columns if each.kind == "category"}
    subsets = [names for names in (named, named | texts) if fitted and names]
    return [partial(_with_categories, form, names) for form in forms for names in subsets] + forms, order


def _base_formats(
    estimator: Any, columns: Sequence[Column], takes: str, user: UserRows | None
) -> tuple[list[Form], list[int]]:
    held, have = user.container if user else None, [column.name for column in columns]
    labels = have if user is None else user.labels
    is_flat = held is None or held.is_flat
    if estimator is not None and is_flat and takes != "sparse" and (held is None or held.kind != "sparse"):
        if names := own_names(estimator, labels or have):
            if labels is None and set(names) != set(have):  # An array's columns are matched by position.
                require_width(len(names), have)
                labels = names
            return _frames_by_name(estimator, names, held, False), matching_columns(names, labels or have)
        if labels and (names := inner_names(estimator, labels)):
            return _frames_by_name(estimator, names, held, True), matching_columns(names, labels)
    if width := is_flat and getattr(estimator, "n_features_in_", None):
        require_width(width, have)
    forms = _asked_for(estimator, takes, held) or _likeliest(estimator, columns, held)
    return forms, list(range(len(columns)))


def array_form(decode: Form, held: Container | None) -> Form:
    """What `decode` gives, in the shape of the user's rows."""
    return decode if held is None else lambda columns, rows: held.in_own_shape(decode(columns, rows))


def whole_array(columns: Sequence[Column], rows: Floats) -> NDArray[np.int64]:
    """For ids that were joined with floats, such as a background of `np.zeros`."""
    cells = typed_array(columns, rows)
    if cells.dtype.kind != "f" or not (cells % 1 == 0).all():
        raise BonesError("The model takes whole numbers, and the data has fractions or missing cells.")
    return cells.astype(np.int64)


def is_text(column: Column) -> bool:
    """Whether its cells are anything but numbers."""
    dtype = column.dtype.categories.dtype if isinstance(column.dtype, pd.CategoricalDtype) else column.dtype
    return column.kind in ("category", "date") and not pd.api.types.is_numeric_dtype(dtype)


def _frames_by_name(estimator: Any, names: list[str], held: Container | None, is_of_step: bool) -> list[Form]:
    """A pandas frame with the model's own `names`, and one with the data's. Never an array.

    A list of names `is_of_step` if it came from a part of the model.
    """
    renamed = partial(_frame_with_names, estimator, names)
    if held is not None and not held.labels:
        return [renamed]
    as_given = decoded_frame if held is None else held.filled
    if reader_of(estimator) is not None:  # Trees are read through pandas, and answer alike either way.
        return [renamed, as_given]
    # A step may have seen rewritten names, and a model may depend on polars or on labels that are not text.
    is_plain_pandas = held is None or (isinstance(held, PandasFrame) and held.has_text_labels)
    return [renamed, as_given] if is_plain_pandas and not is_of_step else [as_given, renamed]


def _asked_for(estimator: Any, takes: str, held: Container | None) -> list[Form]:
    """Those that `takes` allows a model without names. Empty if it leaves the choice open."""
    is_held_so = held is not None and takes == ("frame" if held.labels else held.kind)
    own = _as_held(held) if is_held_so else []
    if takes == "sparse":
        return own or [partial(_sparse, array_form(decoded_array, held))]
    if takes == "array":
        return own + _arrays(held)
    if takes == "frame" and (is_held_so or held is None or not hasattr(estimator, "fit")):
        return own + _pandas_frames(held) or _arrays(held)
    return own


def _likeliest(estimator: Any, columns: Sequence[Column], held: Container | None) -> list[Form]:
    """Every form that a model without names may take, with the user's own first as a rule."""
    own, arrays, frames = _as_held(held), _arrays(held), _pandas_frames(held)
    # scikit-learn would warn of a frame's names in every call, if it was fitted without any.
    if held is not None and held.has_text_labels and is_fitted_without_names(estimator):
        return arrays + own
    is_frame = held is not None and bool(held.labels)
    is_function_of_text = not hasattr(estimator, "fit") and any(map(is_text, columns))
    return own + frames + arrays if is_frame or is_function_of_text else own + arrays + frames


def _as_held(held: Container | None) -> list[Form]:
    """Neither a file nor nested lists say in what form a model wants its rows."""
    return [] if held is None or held.kind == "list" else [held.filled]


def _arrays(held: Container | None) -> list[Form]:
    return [array_form(decode, held) for decode in (decoded_array, typed_array, whole_array)]


def _pandas_frames(held: Container | None) -> list[Form]:
    """Rows of several axes make no frame."""
    return [decoded_frame] if held is None or held.is_flat else []


def _frame_with_names(estimator: Any, names: list[str], columns: Sequence[Column], rows: Floats) -> Any:
    frame = decoded_frame(columns, rows)
    if base_libraries(estimator) & {"xgboost", "lightgbm"}:  # They take text only as categories.
        coded = [each for each in columns if each.kind == "category" and each.dtype != "category"]
        frame = frame.astype(
            {each.name: pd.CategoricalDtype(sorted(set(each.cells.dropna()))) for each in coded}
        )
    return frame.set_axis(names, axis=1)


def _with_categories(form: Form, names: set[str], columns: Sequence[Column], rows: Floats) -> Any:
    """The frame that `form` gives, with the named columns as pandas categories."""
    if not isinstance(frame := form(columns, rows), pd.DataFrame):
        raise BonesError("The model was fitted on pandas categories, which only a DataFrame can hold.")
    for label, column in zip(frame.columns, columns, strict=True):
        if column.name in names and frame[label].dtype != "category":
            cells = frame[label] if column.cells is None else pd.Series(column.cells)
            levels = pd.Index(sorted(set(cells.dropna())))
            is_whole = levels.dtype.kind == "f" and (levels % 1 == 0).all()
            frame[label] = pd.Categorical(frame[label], levels.astype(int) if is_whole else levels)
    return frame


def _sparse(dense: Form, columns: Sequence[Column], rows: Floats) -> Any:
    return sparse.csr_matrix(dense(columns, rows))
