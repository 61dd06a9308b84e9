"""A tree model in three stages: the encoding of features, the sums of leaves, and the response function."""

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
    """Encodes a game's rows as the F features that the trees split on.

    `columns` [F] holds the column behind each feature. `codes` maps a feature to its sorted cell values and
    the numbers that replace them. `precisions` pairs floating-point types with the features [k] that are
    rounded to them. A feature that equals `missing` is treated as missing.
    """

    columns: Indices
    codes: Mapping[int, tuple[Floats, Floats]] = field(default_factory=dict)
    precisions: tuple[tuple[Any, Indices], ...] = ()
    missing: float = np.nan

    def __call__(self, rows: Floats) -> Floats:
        """Maps rows [N, columns] to features [N, F]."""
        features = np.ascontiguousarray(rows[:, self.columns], dtype=np.float64)
        for feature, (known, numbers) in self.codes.items():
            cells = features[:, feature]
            indices = known.searchsorted(cells).clip(max=len(known) - 1)
            if not np.array_equal(known[indices], cells, equal_nan=True):
                raise BonesError(
                    f"A row has a category in column {self.columns[feature]} that the data lacks."
                )
            features[:, feature] = numbers[indices]
        with np.errstate(over="ignore"):
            for precision, rounded in self.precisions:
                features[:, rounded] = features[:, rounded].astype(precision)
        features[features == self.missing] = np.nan
        return features


@dataclass(frozen=True)
class Response:
    """The inverse link function, which maps the sums times `scale` to the model's prediction."""

    name: ResponseName = "identity"
    scale: float = 1

    def __call__(self, sums: Tensor) -> Tensor:
        """Maps sums [..., K] to predictions [..., K]."""
        scaled = sums if self.scale == 1 else sums * self.scale
        if self.name == "softmax":
            return scaled.softmax(-1)
        return scaled if self.name == "identity" else getattr(scaled, self.name)()


@dataclass(frozen=True)
class TreeModel:
    """A tree model. For a binary classifier with one sum, `response` gives the second class's output."""

    ensemble: Ensemble
    features: Features
    response: Response = field(default_factory=Response)
