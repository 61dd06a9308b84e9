"""A dataset from rows that are already in memory."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.data.dataset import Split
from bones.errors import BonesError
from bones.games.players import numbered_players
from bones.modalities.table.columns import encoded
from bones.modalities.table.dataset import TableDataset
from bones.modalities.table.reader.limits import require_size


def dataset_of_arrays(x: Any, background: Any, train: Any) -> tuple[TableDataset, Tensor]:
    """An unlabelled dataset that validates on `x`, and the background, which `train` defaults to."""
    given = {"x": x, "background": background} | ({} if train is None else {"train": train})
    frames = {name: _frame(name, rows) for name, rows in given.items()}
    names = list(frames["x"].columns)
    for name, frame in frames.items():
        named = isinstance(x, pd.DataFrame) and isinstance(given[name], pd.DataFrame)
        if frame.shape[1] != len(names) or (named and set(frame.columns) != set(names)):
            raise BonesError(f"{name} has the columns {list(frame.columns)[:30]}, and x has {names[:30]}.")
        frames[name] = frame[names] if named else frame.set_axis(names, axis=1)
    table = pd.concat(frames.values(), ignore_index=True)
    require_size(len(table), len(names), "The data")
    columns, values = zip(*(encoded(name, table[name]) for name in names), strict=True)
    rows = torch.from_numpy(np.stack(values, axis=1))
    if rows.isinf().any():
        raise BonesError(f"Column {names[int(rows.isinf().any(0).nonzero()[0])]!r} holds an infinite value.")
    parts = rows.split([len(frame) for frame in frames.values()])
    validation, training = (Split(part, torch.zeros(len(part)).long()) for part in (parts[0], parts[-1]))
    categorical = tuple(column.kind in ("category", "flag") for column in columns)
    return TableDataset(training, validation, tuple(names), categorical, columns, classes=()), parts[1]


def _frame(name: str, rows: Any) -> pd.DataFrame:
    if not isinstance(rows, pd.DataFrame):
        array = rows.detach().cpu().numpy() if isinstance(rows, Tensor) else np.asarray(rows)
        if array.ndim != 2:
            raise BonesError(f"{name} must have the shape [rows, columns], not {list(array.shape)}.")
        rows = pd.DataFrame(array, columns=numbered_players(array.shape[1]).names).infer_objects()
    if rows.empty or rows.columns.has_duplicates:
        raise BonesError(f"{name} {'is empty' if rows.empty else 'has two columns of one name'}.")
    return rows.rename(columns=str)
