"""Synthetic tables that know their own distribution, so that their conditional values have an exact truth."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from bones.games.conditional.fitting import MOST_COLUMNS
from bones.games.conditional.known import Known
from bones.modalities.table.blackboxes.formula import Formula
from bones.modalities.table.dataset import BuiltInTable, Shuffle, TableDataset
from bones.support.runtime import stream
from bones.support.schema import NonNegative, Settings

Correlation = Annotated[float, Field(gt=-1, lt=1, description="a number between -1 and 1")]
Columns = Annotated[int, Field(ge=1, le=MOST_COLUMNS, description=f"a whole number from 1 to {MOST_COLUMNS}")]
Rows = Annotated[int, Field(ge=10, le=10**6, description="a whole number from 10 to a million")]
_CLASSES, _CATEGORIES, _OWN_LEVEL, _SEPARATION = 3, 3, 0.8, 1.5


@dataclass(frozen=True)
class GaussianTable(BuiltInTable, Settings, section="dataset"):
    """Standard normal columns with the correlation `correlation`^|i - j|, as in Olsen et al. (2024).

    Four fifths of the `rows` are for training. The target is the default `Formula`.
    """

    correlation: Correlation = 0.5
    columns: Columns = 8
    rows: Rows = 1250
    seed: NonNegative = 0

    url, classes, regression, set_aside = "", ("target",), True, 0

    def distribution(self) -> Known:
        """Returns the distribution, without any draws."""
        distances = (torch.arange(self.columns)[:, None] - torch.arange(self.columns)).abs().double()
        means, shares, nothing = (
            torch.zeros(1, self.columns).double(),
            torch.ones(1, 0, 1).double(),
            torch.zeros(0),
        )
        return Known(means, self.correlation**distances, shares, nothing, nothing)

    def read(self) -> tuple[pd.DataFrame, pd.Series]:
        known, rng = self.distribution(), stream(self.seed, "synthetic table")
        categories = known.shares.shape[1]
        noise, uniforms = rng.normal(size=(self.rows, self.columns)), rng.random((self.rows, 1 + categories))
        drawing = replace(known, noise=torch.from_numpy(noise), uniforms=torch.from_numpy(uniforms))
        # Rounding makes the rows, and so the `problem_id`, identical on every processor.
        x = drawing.whole_rows(self.rows, self.columns + categories).round(decimals=6)
        names = [*(f"x{each + 1}" for each in range(self.columns)), *self.categorical]
        target = Formula().network(self.columns)(x)[:, 0]
        return pd.DataFrame(x.numpy(), columns=names), pd.Series(np.round(target.numpy(), 6))

    def shuffled(self, shuffle: Shuffle) -> TableDataset:
        return replace(super().shuffled(shuffle), distribution=self.distribution())


@dataclass(frozen=True)
class MixedTable(GaussianTable):
    """A mixture of three classes, which shift the numbers and each favour one level of three categories."""

    columns: Columns = 5

    categorical = tuple(f"c{each + 1}" for each in range(_CATEGORIES))

    def distribution(self) -> Known:
        classes = torch.arange(_CLASSES)[:, None]
        means = _SEPARATION * ((classes + torch.arange(self.columns)) % _CLASSES - 1).double()
        favoured = torch.nn.functional.one_hot((classes + torch.arange(_CATEGORIES)) % _CLASSES).double()
        shares = _OWN_LEVEL * favoured + (1 - _OWN_LEVEL) / (_CLASSES - 1) * (1 - favoured)
        return replace(super().distribution(), means=means, shares=shares)
