"""What a reader of one library's trees is given, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from bones.models.trees.ensemble import Floats, Tree

Varied = Callable[[int], Any]
"""A feature -> a frame or an array as the model takes it, with one row for each cell that the feature has."""


class Reader(ABC):
    """Reads a fitted `model`. Its starting score is not read, since its own predictions show that.

    `precision` is the type that the library rounds features to, and `missing` a number that stands for a
    missing one. `scale` multiplies the raw score on its way to a prediction.
    """

    precision: type[np.floating[Any]] = np.float64
    missing = np.nan
    scale = 1.0

    def __init__(self, model: Any) -> None:
        self.model = model

    def raw_score(self) -> Callable[[Any], Any] | None:
        """A booster's own method for its margin."""
        return None

    @abstractmethod
    def trees(self, varied: Varied) -> list[Tree]:
        """Raises `UnreadableError` if the model is more than a sum of such trees."""

    def codes(self, sample: Any, varied: Varied) -> dict[int, Floats]:
        """For each feature that the model encodes, the number that it gives each row of `varied`.

        `sample` is one row as the model takes it.
        """
        return {}


def cells_of(data: Any, feature: int) -> pd.Series:
    """One column of a frame, an array or a sparse matrix."""
    data = data.toarray() if issparse(data) else data
    return data.iloc[:, feature] if isinstance(data, pd.DataFrame) else pd.Series(data[:, feature])


def categorical_features(data: Any) -> list[int]:
    """The places of the columns that have pandas's type for categories."""
    types = data.dtypes if isinstance(data, pd.DataFrame) else ()
    return [place for place, dtype in enumerate(types) if isinstance(dtype, pd.CategoricalDtype)]


def places_among(cells: pd.Series, known: Sequence[Any]) -> Floats:
    """Each cell's place among the `known` ones, and NaN for a missing or an unknown cell."""
    places = pd.Index(list(known), dtype=object).get_indexer(pd.Index(list(cells), dtype=object))
    return np.where((places < 0) | cells.isna().to_numpy(), np.nan, places)
