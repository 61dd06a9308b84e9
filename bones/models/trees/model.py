"""A model that is made of trees: from a game's rows to features, to sums of leaves, to what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from torch import Tensor

from bones.models.trees.ensemble import Ensemble, Floats, Indices
from bones.support.errors import BonesError

ResponseName = Literal["identity", "sigmoid", "softmax", "exp"]


@dataclass(frozen=True)
class Features:
    """How a game's row becomes the F numbers that the trees split on.

    `columns` [F] is the column behind each feature. A feature in `codes` turns each of its sorted cells
    into the number at the same place. `precisions` are floating types, each with the features [k] that are
    rounded to it. A feature that equals `missing` counts as missing.
    """

    columns: Indices
    codes: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)
    precisions: tuple[tuple[Any, Indices], ...] = ()
    missing: float = np.nan

    def __call__(self, rows: Floats) -> Floats:
        """[N, columns] -> [N, F]"""
        features = np.ascontiguousarray(rows[:, self.columns], dtype=np.float64)
        for feature, (known, numbers) in self.codes.items():
            cells = features[:, feature]
            places = known.searchsorted(cells).clip(max=len(known) - 1)
            if not np.array_equal(known[places], cells, equal_nan=True):
                raise BonesError(
                    f"A row has a category in column {self.columns[feature]} that the data lacks."
                )
            features[:, feature] = numbers[places]
        with np.errstate(over="ignore"):
            for precision, rounded in self.precisions:
                features[:, rounded] = features[:, rounded].astype(precision)
        features[features == self.missing] = np.nan
        return features


@dataclass(frozen=True)
class Response:
    """The function that turns the sums, times `scale`, into what a model returns."""

    name: ResponseName = "identity"
    scale: float = 1

    def __call__(self, sums: Tensor) -> Tensor:
        """[..., K] -> [..., K]"""
        scaled = sums if self.scale == 1 else sums * self.scale
        if self.name == "softmax":
            return scaled.softmax(-1)
        return scaled if self.name == "identity" else getattr(scaled, self.name)()


@dataclass(frozen=True)
class TreeModel:
    """Where a model of two classes has one sum, its `response` gives the second class's column."""

    ensemble: Ensemble
    features: Features
    response: Response = field(default_factory=Response)
