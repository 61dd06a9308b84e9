"""The attributes that plots and tables read from the library's results, whose methods call them.

`Explanation` and `Comparison` describe these attributes. The protocols are frozen dataclasses so that type
checkers treat the attributes as read-only.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray


@dataclass(frozen=True, match_args=False)
class ExplanationLike(Protocol):
    """The attributes of an `Explanation` that are displayed."""

    values: pd.DataFrame
    target: NDArray[np.int64]
    empty: NDArray[np.float64]
    full: NDArray[np.float64]
    standard_errors: pd.DataFrame | None
    background_errors: pd.DataFrame | None
    distribution: str
    distribution_errors: pd.DataFrame | None
    at_cap: NDArray[np.bool_] | None
    fell_back: NDArray[np.bool_] | None
    data: pd.DataFrame | None
    groups: Mapping[str, tuple[str, ...]]
    output: str
    classes: tuple[str, ...]
    method: str
    reason: str
    index: str
    order: int
    removal: str
    pieces: tuple[str, ...]
    image: NDArray[np.uint8] | None
    regions: NDArray[np.int16] | None
    question: str | None
    answer: str | None
    answer_span: tuple[int, int] | None


@dataclass(frozen=True, match_args=False)
class ComparisonLike(Protocol):
    """The attributes of a `Comparison` that are displayed."""

    scores: pd.DataFrame
    explanations: dict[Any, Any]
    reference: Any
    skipped: dict[Any, str]
    best: Mapping[str, Any]

    def traits_of(self, key: Any) -> Any:
        """Returns the `family`, `estimand` and `uses_budget` of the explainer in that row of `scores`."""
