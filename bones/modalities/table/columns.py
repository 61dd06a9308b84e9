"""A table's columns as the float64 that games work on, and back again, for the user's model."""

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
    """`kind` is `number`, `flag` (0 or 1), `date` (days since 1970) or `category` (codes). Missing is NaN.

    Each of the sorted `keys` stands for the cell at that place in `cells`. Numbers need neither, unless
    they are whole and too long for a float.

    A file's text may say more than the cells keep: `spellings` such as 02134 or TRUE, and the
    `missing_words` that were all taken for a missing cell. A file that `has_digits` in a column does not
    say whether a model was fitted on numbers or on their text.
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
        """The column in which the numbers `values` [n] stand for the `cells` [n]."""
        if kind == "number" and not _has_long_numbers(values, cells):
            return cls(name, kind, cells.dtype)
        keys, first = np.unique(values, return_index=True)
        return cls(name, kind, cells.dtype, keys, cells.iloc[first].array)

    @property
    def levels(self) -> list[str]:
        """What the codes mean."""
        coded = self.keys is not None and self.kind == "category"
        return [cell_text(cell) for cell in self.cells[~pd.isna(self.keys)]] if coded else []

    def decoded(self, values: Floats) -> pd.Series:
        """Numbers [N] -> the cells that they stand for."""
        if self.keys is not None:
            places = self.keys.searchsorted(values).clip(max=len(self.keys) - 1)
            return pd.Series(self.cells.take(places), dtype=self.dtype)
        # A mean, under baseline removal, is no whole number.
        fits = not types.is_integer_dtype(self.dtype) or bool((np.nan_to_num(values) % 1 == 0).all())
        return pd.Series(values, copy=True).astype(self.dtype if fits else np.float64)


def encoded(name: str, cells: pd.Series, as_category: bool = False) -> tuple[Column, Floats]:
    """A column whose type is settled."""
    if types.is_bool_dtype(cells) or types.infer_dtype(cells) == "boolean":
        kind, values = "flag", cells.astype("Float64").to_numpy(np.float64, na_value=np.nan)
    elif types.is_numeric_dtype(cells) and not as_category:
        kind, values = "number", cells.to_numpy(np.float64, na_value=np.nan)
        values = _kept_apart(values, cells) if _has_long_numbers(values, cells) else values
    elif types.is_datetime64_any_dtype(cells) and not as_category:
        kind, values = "date", _kept_apart(days_since_epoch(cells), cells)
    else:
        kind, values = "category", category_codes(cells)
    return Column.of(name, kind, values, cells), values


def _has_long_numbers(values: Floats, cells: pd.Series) -> bool:
    return bool(types.is_integer_dtype(cells) and (np.abs(values) >= 2**53).any())


def _kept_apart(values: Floats, cells: pd.Series) -> Floats:
    """Cells that round to one float, as 64-bit ids and nanoseconds can, get the next floats above it."""
    codes, distinct = pd.factorize(cells, sort=True)
    keys = np.full(len(distinct) + 1, np.nan)  # A missing cell has the code -1.
    keys[codes] = values
    if not (np.diff(keys[:-1]) <= 0).any():
        return values
    for place in range(1, len(distinct)):
        keys[place] = max(keys[place], np.nextafter(keys[place - 1], np.inf))
    return np.asarray(keys[codes])


def category_codes(cells: pd.Series) -> Floats:
    """In the order of the values, whatever order a categorical type declares."""
    plain = cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    numbers, _ = pd.factorize(plain, sort=True)
    return np.where(numbers < 0, np.nan, numbers)


def days_since_epoch(moments: pd.Series) -> Floats:
    since = pd.to_datetime(moments, utc=True).dt.as_unit("us") - pd.Timestamp(0, tz="UTC").as_unit("us")
    return np.asarray((since / pd.Timedelta(days=1)).to_numpy(np.float64, na_value=np.nan))


def decoded_frame(columns: Sequence[Column], rows: Floats) -> pd.DataFrame:
    """[N, d] -> the cells that those numbers stand for."""
    if all(column.keys is None and column.dtype == np.float64 for column in columns):
        # A Series per column would cost more than many a model's whole call.
        return pd.DataFrame(rows.astype(np.float64), columns=[column.name for column in columns], copy=False)
    series = {column.name: column.decoded(values) for column, values in zip(columns, rows.T, strict=True)}
    return pd.DataFrame(series, copy=False)


def decoded_array(columns: Sequence[Column], rows: Floats) -> NDArray[Any]:
    """The same as an array, which is float64 if all columns are numbers or flags."""
    if any(column.kind not in ("number", "flag") for column in columns):
        return np.asarray(decoded_frame(columns, rows).to_numpy())
    if any(column.kind == "number" and column.keys is not None for column in columns):
        return np.asarray(decoded_frame(columns, rows).to_numpy(np.float64, na_value=np.nan))
    return rows


def typed_array(columns: Sequence[Column], rows: Floats) -> NDArray[Any]:
    """The same in the type that holds every cell as it is, so that whole numbers stay whole."""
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
    # A mean, under baseline removal, is no whole number, and nor is a missing cell.
    return cast if dtype.kind == "f" or np.array_equal(cast, rows) else rows
