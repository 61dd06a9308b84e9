"""A dataset from rows that are already in memory."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.modalities.table.columns import Floats
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.reader.limits import LIMITS, require_within
from bones.modalities.table.user_models.containers import Container, OneRow, SparseRows, container_of
from bones.modalities.table.user_models.encoding import encoded_tables
from bones.modalities.table.user_models.predict_functions import JOIN_INPUTS
from bones.models.dataset import Split
from bones.support.errors import BonesError, first_few, reworded

_MOST_CELLS_IN_A_ROW = 20_000


@dataclass(frozen=True)
class UserRows:
    """An unlabelled `dataset` that validates on `x`, the `background` [b, columns], and their form.

    A model gets its rows as the `container` has them. `samples` pair the user's own containers with the same
    rows as a game has them. `labels` name the columns if any table does, and `index` the rows of `x`.
    `other_orders` has the columns' indices in each order that differs from theirs, under a description.
    """

    dataset: TableDataset
    background: Tensor
    container: Container
    samples: list[tuple[Container, Tensor]]
    labels: list[str] | None
    index: pd.Index | None
    is_one_row: bool
    other_orders: dict[str, list[int]]

    def in_shape_of_x(self, cells: Floats) -> Floats:
        """[n, columns] -> [n, ...], or without the first axis if `x` had none."""
        shaped = self.container.in_own_shape(cells)
        return shaped[0] if self.is_one_row else shaped


def user_rows(x: Any, background: Any, train: Any = None) -> UserRows:
    """`train` defaults to the background. Any of the three may be a single row."""
    given = {"x": x, "background": background} | ({} if train is None else {"train": train})
    held = _without_numbering({name: _container(name, rows) for name, rows in given.items()})
    axes = max(2, *(len(each.shape) for each in held.values()))
    single = {name for name, each in held.items() if isinstance(each, OneRow) or len(each.shape) < axes}
    is_alone = "x" in single
    held = {name: _with_row_axis(name, each, axes) for name, each in held.items()}
    container = _container_beside_one_row(held) if is_alone else held["x"]
    labels = next((list(map(str, each.labels)) for each in (container, *held.values()) if each.labels), None)
    _require_same_columns(held, labels)
    _leave_out_empty_columns(list(held.values()), container)
    names = list(map(str, container.labels or _cell_names(container)))
    sizes = [each.shape[0] for each in held.values()]
    _require_size(sum(sizes), len(names))

    tables = [_table(each, labels).set_axis(names, axis=1) for each in held.values()]
    loose = [each.kind in ("row", "list") or (is_alone and each is held["x"]) for each in held.values()]
    columns, rows = encoded_tables(tables, loose)
    parts = rows.split(sizes)
    validation, training = (Split(part, torch.zeros(len(part)).long()) for part in (parts[0], parts[-1]))
    categorical = tuple(column.kind in ("category", "flag") for column in columns)
    dataset = TableDataset(training, validation, tuple(names), categorical, columns, classes=())
    # Other forms differ only in looks, but a model may read a sparse matrix's gaps otherwise than zeros.
    samples = [
        (each, part)
        for name, each, part in zip(held, held.values(), parts, strict=True)
        if type(each) is type(container) or (name not in single and "sparse" in (each.kind, container.kind))
    ]
    index = held["x"].rows.index if isinstance(held["x"].rows, pd.DataFrame) else None
    # A dict for one row is matched by name, and its order says nothing beside a frame's.
    is_dict = [isinstance(given[name], Mapping) and name in single for name in held]
    ordered = {name: each for (name, each), skip in zip(held.items(), is_dict, strict=True) if not skip}
    orders = _other_orders(ordered if container.kind == "frame" else held, labels or [])
    return UserRows(dataset, parts[1], container, samples[:2], labels, index, is_alone, orders)


def _other_orders(held: Mapping[str, Container], labels: list[str]) -> dict[str, list[int]]:
    orders = {name: list(map(str, each.labels)) for name, each in held.items() if each.labels}
    usual = next((name for name, order in orders.items() if order == labels), None)
    return {
        f"{usual} has its columns in the order {first_few(labels, 12)}, and {name} in the order "
        f"{first_few(order, 12)}": list(map(labels.index, order))
        for name, order in orders.items()
        if order != labels
    }


def _container(name: str, rows: Any) -> Container:
    inputs = rows.values() if isinstance(rows, Mapping) else rows if isinstance(rows, tuple | list) else ()
    shapes = {tuple(getattr(each, "shape", ())) for each in islice(inputs, 10)}
    if any(len(shape) > 1 for shape in shapes) and (len(shapes) > 1 or not isinstance(rows, list)):
        raise BonesError(f"{name} holds several arrays, and must be one [rows, ...]. {JOIN_INPUTS}")
    with reworded(f"{name} cannot be read as rows"):
        held = container_of(rows)
    if not held.shape:
        given = repr(rows)[:50] if rows is None or np.isscalar(rows) else f"a {type(rows).__name__}"
        advice = " A sample of your data will do, as in table.sample(100)." if name == "background" else ""
        raise BonesError(f"{name} must have the shape [rows, columns], and is {given}.{advice}")
    if 0 in held.shape:
        raise BonesError(f"{name} is empty.")
    if held.labels and len(set(map(str, held.labels))) < len(held.labels):
        raise BonesError(f"{name} has two columns of one name.")
    return held


def _container_beside_one_row(held: Mapping[str, Container]) -> Container:
    """A row by itself says little of how the model takes rows, so a frame or a sparse matrix decides."""
    kinds = ("frame",) if held["x"].labels else ("frame", "sparse")
    return next((each for each in held.values() if each.kind in kinds), held["x"])


def _with_row_axis(name: str, held: Container, axes: int) -> Container:
    if len(held.shape) == axes:
        return held
    if len(held.shape) < axes - 1 or held.labels or isinstance(held, SparseRows):
        wanted = "[rows, columns]" if axes == 2 else f"of the other rows, with {axes} axes"
        raise BonesError(f"{name} must have the shape {wanted}, not {list(held.shape)}.")
    return type(held)(held.rows[None])


def _without_numbering(held: Mapping[str, Container]) -> dict[str, Container]:
    """A Series that was made from a list has only pandas's own numbering, unless a frame has those labels."""
    of_frames = [set(each.labels or ()) for each in held.values() if each.kind == "frame"]

    def is_numbered(each: Container) -> bool:
        return each.labels == list(range(each.shape[1])) and set(each.labels or ()) not in of_frames

    return {
        name: container_of(each.rows.astype(object).iloc[0].tolist())
        if each.kind == "row" and is_numbered(each)
        else each
        for name, each in held.items()
    }


def _require_same_columns(held: Mapping[str, Container], labels: list[str] | None) -> None:
    def described(each: Container) -> str:
        if each.labels:
            return f"the columns {list(map(str, each.labels))[:30]}"
        return f"{each.shape[1]} columns" if len(each.shape) == 2 else f"rows of shape {list(each.shape[1:])}"

    first, are_single = held["x"], all(each.shape[0] == 1 for each in held.values())
    advice = " An array of one axis is one row. Make it one column with [:, None]." if are_single else ""
    for name, each in held.items():
        is_renamed = each.labels and set(map(str, each.labels)) != set(labels or ())
        if is_renamed or each.shape[1:] != first.shape[1:]:
            other = "background" if each is first else "x"
            raise BonesError(
                f"{name} has {described(each)}, and {other} has {described(held[other])}.{advice}"
            )


def _leave_out_empty_columns(held: list[Container], container: Container) -> None:
    """Past the limit on players, a sparse matrix keeps only the columns that are not null players."""
    if isinstance(container, SparseRows) and container.shape[1] > LIMITS["columns"]:
        used = np.unique(np.concatenate([each.used_places() for each in held]))
        for each in held:
            each.places = used if len(used) else np.arange(1)


def _cell_names(held: Container) -> list[str]:
    """As x3 in a table, and as x3_1 under two axes."""
    indices = np.column_stack(np.unravel_index(held.places, held.shape[1:]))
    return ["x" + "_".join(map(str, index)) for index in indices.tolist()]


def _require_size(rows: int, columns: int) -> None:
    if columns > _MOST_CELLS_IN_A_ROW:
        raise BonesError(f"A row has {columns:,} cells, and the limit is {_MOST_CELLS_IN_A_ROW:,}.")
    for unit, count in (("rows", rows), ("cells", rows * columns)):
        require_within(unit, count, "The data", "Give a sample of its rows.")


def _table(held: Container, labels: list[str] | None) -> pd.DataFrame:
    table = held.table()
    return table.set_axis(list(map(str, table.columns)), axis=1)[labels] if held.labels else table
