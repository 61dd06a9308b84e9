"""What every loader of a table returns."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.modalities.table.columns import Column
from bones.models.dataset import Dataset, Split
from bones.support.tensor_files import digest

Shuffle = Callable[[int], NDArray[np.int64]]
"""The number of rows -> their places, in a new order."""


@dataclass(frozen=True)
class TableDataset(Dataset[Tensor]):
    """Rows [n, columns] are float64 in the file's units, with text as codes and NaN for a missing cell.

    A user's table has a `codebook`, which turns those numbers back into its cells.
    """

    modality = "table"

    columns: tuple[str, ...]
    categorical: tuple[bool, ...]
    codebook: tuple[Column, ...] = ()

    @property
    def column_types(self) -> tuple[Column, ...]:
        """The codebook, or for a built-in table plain numbers."""
        return self.codebook or tuple(Column(name, "number") for name in self.columns)

    @cached_property
    def digest(self) -> str:
        splits = [[split.x, split.labels] for split in (self.train, self.validation)]
        levels = [column.levels for column in self.codebook]
        return digest([splits, self.columns, self.categorical, self.classes, *levels])

    def typical_row(self) -> Tensor:
        """[1, columns]: each column's training mean, or its commonest value where it holds codes."""
        x = self.train.x
        commonest = x.nan_to_num(torch.inf).mode(0).values.nan_to_num(posinf=torch.nan)
        means = torch.where(x.isnan().any(0), x.nanmean(0), x.mean(0))
        return torch.where(torch.tensor(self.categorical), commonest, means)[None]


class BuiltInTable:
    """A loader of numeric columns. A subclass says how to `read` them and how to split."""

    url: str
    classes: ClassVar[tuple[str, ...]]
    regression = False
    categorical: ClassVar[Collection[str]] = ()
    set_aside: float = 0.2
    validation_share = 0.2

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        """The features, and the number of each row's class or its target."""
        raise NotImplementedError

    def load(self, rng: np.random.Generator) -> TableDataset:
        return self.shuffled(rng.permutation)

    def shuffled(self, shuffle: Shuffle) -> TableDataset:
        """The table, split after `shuffle` has put its rows in order."""
        features, labels = self.read()
        x = torch.tensor(features.to_numpy(dtype=np.float64)).contiguous()
        y = torch.tensor(labels.to_numpy(dtype=np.float64 if self.regression else np.int64))
        train, validation = split_rows(x, y, shuffle, self.set_aside, self.validation_share)
        coded = tuple(name in self.categorical for name in features)
        about: dict[str, Any] = {"classes": self.classes, "url": self.url, "regression": self.regression}
        return TableDataset(train, validation, tuple(features), coded, **about)


def split_rows(
    x: Tensor, labels: Tensor, shuffle: Shuffle, set_aside: float, validation: float
) -> tuple[Split[Tensor], Split[Tensor]]:
    """Shuffles, sets a test share aside unused, and splits the rest. Shares round up, as in the paper."""
    order = torch.from_numpy(shuffle(len(x)))
    order = order[math.ceil(set_aside * len(order)) :]
    cut = math.ceil(validation * len(order))
    return Split(x[order[cut:]], labels[order[cut:]]), Split(x[order[:cut]], labels[order[:cut]])
