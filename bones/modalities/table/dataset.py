"""The dataset type for tables, and the base class of the built-in tables."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.conditional.distribution import Distribution
from bones.games.conditional.known import Known
from bones.modalities.table.columns import Column
from bones.models.dataset import Dataset, Split
from bones.support.tensor_files import digest

Shuffle = Callable[[int], NDArray[np.int64]]
"""Maps the number of rows to a permutation of their indices."""


@dataclass(frozen=True)
class TableDataset(Dataset[Tensor]):
    """A table. Rows [n, columns] are float64 in the file's units, with category codes and NaN if missing.

    A user's table has a `codebook`, which decodes those values to its cells. For a file, `notations` holds
    each column's unit and the reader's settings, with which later cells are parsed as the file's were. For
    a built-in table, it holds the `levels` that a column's codes stand for. A synthetic table may know its
    `distribution`. A saved explainer brings the `saved_fits` of conditional removal, and no training rows.
    """

    modality = "table"

    columns: tuple[str, ...]
    categorical: tuple[bool, ...]
    codebook: tuple[Column, ...] = ()
    notations: Mapping[str, Mapping[str, Any]] = field(default_factory=dict, kw_only=True)
    distribution: Known | None = field(default=None, kw_only=True)
    saved_fits: tuple[Distribution, ...] = field(default=(), kw_only=True)

    @property
    def column_types(self) -> tuple[Column, ...]:
        """The codebook, or plain numeric columns for a built-in table."""
        return self.codebook or tuple(Column(name, "number") for name in self.columns)

    @cached_property
    def digest(self) -> str:
        splits = [[split.x, split.labels] for split in (self.train, self.validation)]
        levels = [column.levels for column in self.codebook]
        return digest([splits, self.columns, self.categorical, self.classes, *levels])

    def typical_row(self) -> Tensor:
        """Returns [1, columns]: each column's training mean, or its mode if it is categorical."""
        x = self.train.x
        modes = x.nan_to_num(torch.inf).mode(0).values.nan_to_num(posinf=torch.nan)
        means = torch.where(x.isnan().any(0), x.nanmean(0), x.mean(0))
        return torch.where(torch.tensor(self.categorical), modes, means)[None]


class BuiltInTable:
    """Loads a table of numeric columns. A subclass implements `read`, and may set the split's shares."""

    url: str
    classes: ClassVar[tuple[str, ...]]
    regression = False
    categorical: ClassVar[Collection[str]] = ()
    set_aside: float = 0.2
    validation_share = 0.2

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        """Returns the features, and each row's class index or regression target.

        The features' `attrs` become the dataset's `notations`.
        """
        raise NotImplementedError

    def load(self, rng: np.random.Generator) -> TableDataset:
        return self.shuffled(rng.permutation)

    def shuffled(self, shuffle: Shuffle) -> TableDataset:
        """Reads the table, and splits it in the order that `shuffle` returns."""
        features, labels = self.read()
        x = torch.tensor(features.to_numpy(dtype=np.float64)).contiguous()
        y = torch.tensor(labels.to_numpy(dtype=np.float64 if self.regression else np.int64))
        train, validation = split_rows(x, y, shuffle, self.set_aside, self.validation_share)
        coded = tuple(name in self.categorical for name in features)
        fields: dict[str, Any] = {"classes": self.classes, "url": self.url, "regression": self.regression}
        return TableDataset(train, validation, tuple(features), coded, **fields, notations=features.attrs)


def split_rows(
    x: Tensor, labels: Tensor, shuffle: Shuffle, set_aside: float, validation: float
) -> tuple[Split[Tensor], Split[Tensor]]:
    """Shuffles, discards a test share, and splits the rest. Shares are rounded up, as in the paper."""
    order = torch.from_numpy(shuffle(len(x)))
    order = order[math.ceil(set_aside * len(order)) :]
    cut = math.ceil(validation * len(order))
    return Split(x[order[cut:]], labels[order[cut:]]), Split(x[order[:cut]], labels[order[:cut]])
