"""Encodes a table's columns as the float64 values that games use, and decodes them for the user's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from bones.models.dataset import cell_text

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Column:
    """The type of one column, and the mapping between its cells and their encoded values.

    `kind` is `number`, `flag` (0 or 1), `date` (days since 1970) or `category` (codes). A missing value is
    NaN. Each of the sorted `keys` encodes the cell at the same index in `cells`. Numbers need neither, unless
    they are integers that are too large for a float.

    `spellings` keeps text that parsing lost, such as 02134 or TRUE, and `missing_words` the words that were
    read as missing. `has_digits` marks a column of digits, where the file does not show whether a model was
    fitted on numbers or on strings.
    """

    name: str
    kind: str
    dtype: Any = np.float64
    keys: Floats | None = None
    cells: Any = None
    spellings: tuple[str, ...] = ()
    missing_words: tuple[str, ...] = ()
    has_digits: bool = False

    @classmethod
    def of(cls, name: str, kind: str, values: Floats, cells: pd.Series) -> "Column":
        """Builds the column in which `values` [n] encode `cells` [n]."""
        if kind == "number" and not _has_long_numbers(values, cells):
            return cls(name, kind, cells.dtype)
        keys, first = np.unique(values, return_index=True)
        return cls(name, kind, cells.dtype, keys, cells.iloc[first].array)

    @property
    def levels(self) -> list[str]:
        """The category labels, in the order of their codes."""
        coded = self.keys is not None and self.kind == "category"
        return [cell_text(cell) for cell in self.cells[~pd.isna(self.keys)]] if coded else []

    def decoded(self, values: Floats) -> pd.Series:
        """Maps encoded values [N] back to cells."""
        if self.keys is not None:
            indices = self.keys.searchsorted(values).clip(max=len(self.keys) - 1)
            return pd.Series(self.cells.take(indices), dtype=self.dtype)
        # Under baseline removal, an integer column may hold its fractional mean.
        fits = not types.is_integer_dtype(self.dtype) or bool((np.nan_to_num(values) % 1 == 0).all())
        return pd.Series(values, copy=True).astype(self.dtype if fits else np.float64)


def encoded(name: str, cells: pd.Series, as_category: bool = False) -> tuple[Column, Floats]:
    """Encodes a column according to its dtype, and returns its type and its values [n]."""
    if types.is_bool_dtype(cells) or types.infer_dtype(cells) == "boolean":
        kind, values = "flag", cells.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    elif types.is_numeric_dtype(cells) and not as_category:
        kind, values = "number", cells.to_numpy(np.float64, na_value=np.nan)
        values = _made_distinct(values, cells) if _has_long_numbers(values, cells) else values
    elif types.is_datetime64_any_dtype(cells) and not as_category:
        kind, values = "date", _made_distinct(days_since_epoch(cells), cells)
    else:
        kind, values = "category", category_codes(cells)
    return Column.of(name, kind, values, cells), values


def _has_long_numbers(values: Floats, cells: pd.Series) -> bool:
    return bool(types.is_integer_dtype(cells) and (np.abs(values) >= 2**53).any())


def _made_distinct(values: Floats, cells: pd.Series) -> Floats:
    """Moves cells that round to the same float, such as 64-bit ids, to the next representable floats."""
    codes, distinct = pd.factorize(cells, sort=True)
    keys = np.full(len(distinct) + 1, np.nan)  # A missing cell has the code -1.
    keys[codes] = values
    if not (np.diff(keys[:-1]) <= 0).any():
        return values
    for index in range(1, len(distinct)):
        keys[index] = max(keys[index], np.nextafter(keys[index - 1], np.inf))
    return np.asarray(keys[codes])


def category_codes(cells: pd.Series) -> Floats:
    """Returns codes in the sorted order of the values, ignoring the order of a categorical dtype."""
    plain = cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    numbers, _ = pd.factorize(plain, sort=True)
    return np.where(numbers < 0, np.nan, numbers)


def days_since_epoch(timestamps: pd.Series) -> Floats:
    """Converts timestamps [n] to days since 1970 in UTC, with NaN for missing ones."""
    since = pd.to_datetime(timestamps, utc=True).dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    return np.asarray((since / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan))


def decoded_frame(columns: Sequence[Column], rows: Floats) -> pd.DataFrame:
    """Decodes rows [N, d] to a DataFrame of cells."""
    if all(column.keys is None and column.dtype == np.float64 for column in columns):
        # Building a Series per column would take longer than many models' predictions.
        return pd.DataFrame(rows.astype(np.float64), columns=[column.name for column in columns], copy=False)
    series = {column.name: column.decoded(values) for column, values in zip(columns, rows.T, strict=True)}
    return pd.DataFrame(series, copy=False)


def decoded_array(columns: Sequence[Column], rows: Floats) -> NDArray[Any]:
    """Decodes rows [N, d] to an array, which is float64 if all columns are numbers or booleans."""
    if any(column.kind not in ("number", "flag") for column in columns):
        return np.asarray(decoded_frame(columns, rows).to_numpy())
    if any(column.kind == "number" and column.keys is not None for column in columns):
        return np.asarray(decoded_frame(columns, rows).to_numpy(np.float64, na_value=np.nan))
    return rows


def typed_array(columns: Sequence[Column], rows: Floats) -> NDArray[Any]:
    """Decodes rows [N, d] to an array whose dtype preserves every cell, so that integers stay integers."""
    dtypes = {column.dtype for column in columns}
    if any(column.kind == "number" and column.keys is not None for column in columns):
        frame = decoded_frame(columns, rows)
        return np.asarray((frame if len(dtypes) == 1 else frame.astype(object)).to_numpy())
    if np.dtype(object) in dtypes:
        return np.asarray(decoded_frame(columns, rows).to_numpy())
    if any(column.kind not in ("number", "flag") for column in columns):
        return decoded_array(columns, rows)
    dtype = np.result_type(*(getattr(each, "numpy_dtype", getattr(each, "subtype", each)) for each in dtypes))
    with np.errstate(invalid="ignore"):
        cast = rows.astype(dtype, copy=False)
    # Integers cannot hold a missing value, or the fractional mean that baseline removal inserts.
    return cast if dtype.kind == "f" or np.array_equal(cast, rows) else rows
