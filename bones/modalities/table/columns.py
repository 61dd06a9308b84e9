"""A table's columns as the float64 that games work on, and back again, for the user's model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from bones.data.dataset import cell_text

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Column:
    """`kind` is `number`, `flag` (0 or 1), `date` (days since 1970) or `category` (codes). Missing is NaN.

    Each of the sorted `keys` stands for the cell at that place in `cells`. Numbers need neither.
    """

    name: str
    kind: str
    dtype: Any = np.float64
    keys: Floats | None = None
    cells: Any = None

    @classmethod
    def of(cls, name: str, kind: str, values: Floats, cells: pd.Series) -> "Column":
        """The column in which the numbers `values` [n] stand for the `cells` [n]."""
        if kind == "number":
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
    elif types.is_datetime64_any_dtype(cells) and not as_category:
        kind, values = "date", days_since_epoch(cells)
    else:
        kind, values = "category", category_codes(cells)
    return Column.of(name, kind, values, cells), values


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
    series = {column.name: column.decoded(values) for column, values in zip(columns, rows.T, strict=True)}
    return pd.DataFrame(series, copy=False)
