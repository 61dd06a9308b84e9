"""What a saved explainer keeps of a table: the codebook, the background, and a synthetic sample.

Loading builds the problem again from these. The synthetic sample has the levels and the ranges of the real
one, so the shortcuts are tested on the same cells, and the file needs none of the sample's rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.games.conditional.distribution import Distribution, restored
from bones.games.conditional.forest import SequentialForest
from bones.modalities.table.columns import Column, Floats
from bones.modalities.table.conditional import Conditional
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.guard import without_shortcuts
from bones.modalities.table.plan import TablePlan
from bones.modalities.table.user_models.containers import Container, Lists, OneRow, container_of
from bones.modalities.table.user_models.in_memory import UserRows
from bones.modalities.table.user_models.outputs import ModelOutputs
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.problem.plan import ProblemSpec

_BACKGROUND_ROWS, _MOST_ROWS, _MOST_CELLS = 100, 512, 2**20
_HAS_LEVELS = ("category", "flag")
_OPTIONAL_FIELDS = [
    each for each in fields(Column) if each.name not in ("name", "kind", "dtype", "keys", "cells")
]
_WEAKLY_TYPED: Mapping[str, Callable[[Any], Container]] = {"list": Lists, "row": OneRow}


def synthetic_sample(columns: Sequence[Column], rows: Tensor, background: Tensor) -> Tensor:
    """Returns rows [m, columns] with every level, and the extreme and missing cells of `rows` [n, columns].

    They are background rows, some with a cell replaced. A marginal game would evaluate such rows anyway.
    """
    base = default_sample(background)
    wanted = [_marks(column, cells) for column, cells in zip(columns, rows.numpy().T, strict=True)]
    return torch.cat([base, _with_cells(wanted, base, background)])


def stored_columns(columns: Sequence[Column], rows: Tensor) -> list[dict[str, Any]]:
    """Describes a codebook. It keeps all levels, but only the dates and long integers in `rows` [n, columns].

    The code of a date or an integer follows from the cell, so the others can be encoded again.
    """
    stored = []
    for column, values in zip(columns, rows.numpy().T, strict=True):
        keys, cells = column.keys, column.cells
        if keys is not None and column.kind not in _HAS_LEVELS:
            is_kept = np.isin(keys, values) | np.isnan(keys)
            keys, cells = keys[is_kept], cells[is_kept]
        series = pd.Series(cells, dtype=column.dtype, name=column.name)
        facts = {each.name: getattr(column, each.name) for each in _OPTIONAL_FIELDS}
        stored.append({"kind": column.kind, "keys": keys, "cells": series, **facts})
    return stored


def imputed_cells(fits: Sequence[Distribution]) -> list[Tensor]:
    """Returns rows [m, columns] with the cells that the fits can impute, which must stay decodable."""
    return [each.levels.T for each in fits if isinstance(each, SequentialForest)]


def restored_columns(stored: Sequence[Mapping[str, Any]]) -> tuple[Column, ...]:
    """Reverses `stored_columns`."""
    return tuple(
        Column(
            each["cells"].name,
            each["kind"],
            each["cells"].dtype,
            each["keys"],
            None if each["keys"] is None else each["cells"].array,
            **{field.name: each[field.name] for field in _OPTIONAL_FIELDS if field.name in each},
        )
        for each in stored
    )


def stored_inputs(
    user: UserRows, outputs: ModelOutputs, spec: ProblemSpec, accepts: Callable[[Tensor], bool]
) -> dict[str, Any]:
    """Returns what `restored_inputs` needs. `accepts` tells whether the model can evaluate encoded rows."""
    plan, container, columns = spec.plan, user.container, user.dataset.column_types
    assert spec.background is not None and isinstance(plan, TablePlan)
    background = spec.background
    if not accepts(x := synthetic_sample(columns, plan.x, background)):
        # With groups or a user's removal rule, the model need not take such rows.
        x = default_sample(background)
    both = torch.cat([x, background])
    # The example shows the type of the container, and how it writes a missing cell.
    example = container.convert(columns, background[:1].where(~both.isnan().any(0), torch.nan).numpy())
    members: dict[str, list[str]] = {}
    for column, owner in zip(columns, plan.players.owners().tolist(), strict=True):
        members.setdefault(plan.players.names[owner], []).append(column.name)
    fits = [plan.removal.distribution, *plan.removal.halves] if isinstance(plan.removal, Conditional) else []
    return {
        "columns": stored_columns(columns, torch.cat([both, *imputed_cells(fits)])),
        "fits": [each.state() for each in fits],
        "x": x,
        "background": background,
        "background_weights": spec.background_weights,
        "groups": {name: group for name, group in members.items() if group != [name]},
        # A guess that was made from the sample's outputs might come out differently without them.
        "returns": outputs.returns if outputs.is_guess else None,
        "labels": user.labels,
        "container": container.kind,
        "example": example,
        "example_is_on_gpu": isinstance(example, Tensor) and example.is_cuda,
        "positions": container.positions,
    }


def restored_inputs(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of `ModelInputs` that concern the table. `x` holds all rows, already encoded."""
    columns, x, background = restored_columns(stored["columns"]), stored["x"], stored["background"]
    wrap = _WEAKLY_TYPED.get(stored["container"], container_of)
    is_on_gpu = stored["example_is_on_gpu"] and torch.cuda.is_available()
    container = wrap(stored["example"].cuda() if is_on_gpu else stored["example"])
    container.positions = stored["positions"]
    train, sample = (Split(rows, torch.zeros(len(rows), dtype=torch.long)) for rows in (background, x))
    fits = tuple(map(restored, stored.get("fits", ())))
    names, categorical = (each.name for each in columns), (each.kind in _HAS_LEVELS for each in columns)
    dataset = TableDataset(
        train, sample, tuple(names), tuple(categorical), columns, classes=(), saved_fits=fits
    )
    samples = [(wrap(container.convert(columns, x[:_MOST_ROWS].numpy())), x[:_MOST_ROWS])]
    return {
        "x": UserRows(dataset, background, container, samples, stored["labels"], None, False, {}),
        "background": background,
        "background_weights": stored["background_weights"],
        "train": None,
        "groups": stored["groups"] or None,
    } | ({"returns": stored["returns"]} if stored["returns"] else {})


def general(spec: ProblemSpec) -> ProblemSpec:
    """Returns the problem on which the model itself is called, without the trees or layers that were read."""
    assert isinstance(spec.blackbox, BlackBox)
    return replace(spec, blackbox=without_shortcuts(spec.blackbox))


def default_sample(background: Tensor) -> Tensor:
    """Returns the rows of a fit without a sample. Each is tested against another row, and not itself."""
    return background.roll(1, 0)[:_BACKGROUND_ROWS]


def _marks(column: Column, values: Floats) -> Floats:
    """Returns a column's levels, or else its finite extremes and its cells that are not finite."""
    if column.kind in _HAS_LEVELS and column.keys is not None:
        return column.keys
    distinct = np.unique(values)
    finite = distinct[np.isfinite(distinct)]
    return np.unique(np.concatenate([finite[:1], finite[-1:], distinct[~np.isfinite(distinct)]]))


def _with_cells(wanted: Sequence[Floats], present: Tensor, background: Tensor) -> Tensor:
    """Returns background rows with each column's `wanted` cells that the rows `present` lack.

    A row gets one of them, unless there are so many that rows must be shared between columns.
    """
    lacking = [
        cells[~np.isin(cells, known) & ~(np.isnan(cells) & np.isnan(known).any())]
        for cells, known in zip(wanted, present.numpy().T, strict=True)
    ]
    counts = list(map(len, lacking))
    count = max(min(sum(counts), _MOST_ROWS, _MOST_CELLS // len(counts)), *counts)
    rows = background[torch.arange(count) % len(background)]
    positions = np.arange(sum(counts)) % max(1, count), np.arange(len(counts)).repeat(counts)
    rows.numpy()[positions] = np.concatenate(lacking)
    return rows
