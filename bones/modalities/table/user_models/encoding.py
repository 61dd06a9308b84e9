"""Encodes several tables alike, in types that hold the cells of them all."""

import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from pandas.api import types
from torch import Tensor

from bones.modalities.table.columns import Column, Floats, encoded
from bones.support.errors import BonesError, reworded


def encoded_tables(tables: Sequence[pd.DataFrame], loose: list[bool]) -> tuple[tuple[Column, ...], Tensor]:
    """Their columns, and their rows [N, columns] one table after another.

    The `loose` tables, such as a single row, have no settled types, and take the others' if they can.
    """
    pairs = []
    for name in tables[0]:
        with reworded(f"Column {name!r} holds cells that are neither numbers, text nor dates"):
            pairs.append(_encoded(name, _joined(name, [table[name] for table in tables], loose)))
    columns, numbers = zip(*pairs, strict=True)
    return columns, torch.from_numpy(np.stack(numbers, axis=1))


def _encoded(name: str, cells: pd.Series) -> tuple[Column, Floats]:
    """Encoders take None and NaN for two categories, so only the first such mark has the code for missing."""
    if cells.dtype == object and not all(map(types.is_hashable, cells)):
        return _encoded_by_content(name, cells)
    column, values = encoded(name, cells)
    if column.kind != "category" or cells.dtype != object:
        return column, values
    missing = np.flatnonzero(np.isnan(values))
    marks, _ = pd.factorize(cells.iloc[missing].map(str))
    if not marks.any():
        return column, values
    values[missing[marks > 0]] = np.nanmax(values, initial=-1) + marks[marks > 0]
    return Column.of(name, column.kind, values, cells), values


def _encoded_by_content(name: str, cells: pd.Series) -> tuple[Column, Floats]:
    """Vectors, lists and the like are categories, of which equal ones have one code."""
    codes = pd.factorize(cells.map(pickle.dumps))[0].astype(np.float64)
    return Column.of(name, "category", codes, cells), codes


def _joined(name: str, parts: list[pd.Series], loose: list[bool]) -> pd.Series:
    if any(types.is_complex_dtype(part) for part in parts):
        raise BonesError(f"Column {name!r} holds complex numbers. Give their two parts as two columns.")
    if all(part.dtype == parts[0].dtype for part in parts):
        return pd.concat(parts, ignore_index=True)
    if categorical := [part.dtype for part in parts if isinstance(part.dtype, pd.CategoricalDtype)]:
        widest = max(categorical, key=lambda dtype: len(dtype.categories))
        cells = pd.concat([part.astype(object) for part in parts], ignore_index=True)
        others = pd.Index(cells.dropna().unique().tolist()).difference(widest.categories, sort=False)
        dtype = pd.CategoricalDtype([*widest.categories, *others], widest.ordered) if len(others) else widest
        return cells.astype(dtype)
    settled = next((part.dtype for part, is_loose in zip(parts, loose, strict=True) if not is_loose), None)
    pairs = zip(parts, loose, strict=True)
    parts = [_as_type(name, part, settled) if is_loose and settled else part for part, is_loose in pairs]
    return pd.concat(parts, ignore_index=True)


def _as_type(name: str, cells: pd.Series, dtype: Any) -> pd.Series:
    """The cells in that type, if it holds them as they are."""
    if types.is_float_dtype(cells) and types.is_integer_dtype(dtype) and (cells.abs() >= 2**53).any():
        raise BonesError(
            f"The single row holds {name!r} as a float, which has rounded off its last digits. "
            "Give it as a frame of one row, as in table.iloc[[0]]."
        )
    try:
        cast = cells.astype(dtype)
    except (TypeError, ValueError, OverflowError):
        return cells
    return cast if cast.dropna().tolist() == cells.dropna().tolist() else cells
