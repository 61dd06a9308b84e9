"""What every loader returns."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from bones.cache import digest
from bones.data.columns import Column

_MOST_HELD_OUT = 512


@dataclass(frozen=True)
class Split:
    """Rows `x` [n, d] as float64 in the file's units (text columns as codes), and their labels [n]."""

    x: Tensor
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class Dataset:
    """Labels are class numbers, or under regression the values of the one target that `classes` names.

    A user's table has a `codebook`, NaN for its missing cells, and a record of what was `inferred`.
    """

    train: Split
    validation: Split
    columns: tuple[str, ...]
    categorical: tuple[bool, ...]
    classes: tuple[str, ...]
    source: str
    codebook: tuple[Column, ...] = ()
    inferred: Mapping[str, Any] = field(default_factory=dict)

    @property
    def regression(self) -> bool:
        return self.train.labels.is_floating_point()

    @property
    def described(self) -> tuple[Column, ...]:
        return self.codebook or tuple(Column(name, "number") for name in self.columns)

    @cached_property
    def digest(self) -> str:
        splits = [[split.x, split.labels] for split in (self.train, self.validation)]
        return digest(
            [splits, self.columns, self.categorical, self.classes, *(each.levels for each in self.codebook)]
        )

    def typical_row(self) -> Tensor:
        """[1, d]: each column's training mean, or its commonest value where a mean of codes means nothing."""
        x = self.train.x
        commonest = x.nan_to_num(torch.inf).mode(0).values.nan_to_num(posinf=torch.nan)
        means = torch.where(x.isnan().any(0), x.nanmean(0), x.mean(0))
        return torch.where(torch.tensor(self.categorical), commonest, means)[None]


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
    x = torch.tensor(features.to_numpy(dtype=np.float64)).contiguous()
    y = torch.tensor(labels.to_numpy(dtype=np.int64))
    return Dataset(
        *split_rows(x, y, rng, set_aside, validation),
        columns=tuple(features.columns),
        categorical=tuple(name in categorical for name in features.columns),
        classes=tuple(classes),
        source=source,
    )


def split_rows(
    x: Tensor, labels: Tensor, rng: np.random.Generator, set_aside: float, validation: float
) -> tuple[Split, Split]:
    """Shuffles, sets a test share aside unused, and splits the rest. Shares round up, as in the paper."""
    order = torch.from_numpy(rng.permutation(len(x)))
    order = order[math.ceil(set_aside * len(order)) :]
    cut = math.ceil(validation * len(order))
    return Split(x[order[cut:]], labels[order[cut:]]), Split(x[order[:cut]], labels[order[:cut]])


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
