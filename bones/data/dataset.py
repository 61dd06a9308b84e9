"""What every loader returns."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.cache import digest

_MOST_HELD_OUT = 512


@dataclass(frozen=True)
class Split:
    """Rows `x` [n, d] as float64 in the file's units (text columns as codes), and their class numbers [n]."""

    x: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split
    columns: tuple[str, ...]
    categorical: tuple[bool, ...]
    classes: tuple[str, ...]
    source: str

    @cached_property
    def digest(self) -> str:
        splits = [[split.x, split.labels] for split in (self.train, self.validation)]
        return digest([splits, self.columns, self.categorical, self.classes])

    def typical_row(self) -> Tensor:
        """[1, d]: each column's training mean, or its commonest value where a mean of codes means nothing."""
        commonest = self.train.x.mode(0).values
        return torch.where(torch.tensor(self.categorical), commonest, self.train.x.mean(0))[None]


class Loader(Protocol):
    def load(self, rng: np.random.Generator) -> Dataset: ...


def split_table(
    features: pd.DataFrame,
    labels: pd.Series,
    rng: np.random.Generator,
    *,
    classes: Sequence[str],
    categorical: Collection[str],
    source: str,
    set_aside: float = 0.2,
    validation: float = 0.2,
) -> Dataset:
    """Shuffles, sets a test share aside unused, and splits the rest. Shares round up, as in the paper."""
    x = torch.tensor(features.to_numpy(dtype=np.float64)).contiguous()
    y = torch.tensor(labels.to_numpy(dtype=np.int64))
    order = torch.from_numpy(rng.permutation(len(x)))
    order = order[math.ceil(set_aside * len(order)) :]
    cut = math.ceil(validation * len(order))
    return Dataset(
        train=Split(x[order[cut:]], y[order[cut:]]),
        validation=Split(x[order[:cut]], y[order[:cut]]),
        columns=tuple(features.columns),
        categorical=tuple(name in categorical for name in features.columns),
        classes=tuple(classes),
        source=source,
    )


def hold_out(rows: Tensor, rng: np.random.Generator, most: int = _MOST_HELD_OUT) -> tuple[Tensor, Tensor]:
    """Rows to train on, and up to a tenth of them kept back to choose the best weights."""
    order = torch.from_numpy(rng.permutation(len(rows)))
    count = min(most, len(rows) // 10)
    return rows[order[count:]], rows[order[:count]]


def shuffled_batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """Row numbers [size], epoch after epoch without end. Batches span epochs, so every one is full."""
    queue = np.empty(0, dtype=np.int64)
    while True:
        while len(queue) < size:
            queue = np.concatenate([queue, rng.permutation(rows)])
        yield torch.from_numpy(queue[:size])
        queue = queue[size:]
