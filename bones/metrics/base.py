"""The base classes of metrics."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar, Literal

from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.base import Estimate
from bones.problem.problem import Problem


class Metric(ABC):
    """Scores an explainer's estimate, with one number per instance.

    A subclass must define `score`, and may set any of the attributes. Its constructor's arguments are its
    settings.

    Attributes:
        heading: The title of the metric's column in a table. The default is the metric's name.
        best: Which scores are better: `"low"` (the default), `"high"`, or those nearest to a given number.
        needs: What the metric requires: any of `"reference"` (the default) and `"standard_errors"`. A run
            that lacks one of them is not scored by this metric.
        short_heading: A narrower title for the terminal. The default is `heading`.
        decimals: The number of decimals that a table prints. The default is three significant digits.
        version: A number to increase whenever the scores change. A report does not mix versions.
        meaning: For built-in metrics only: the few words that explain the column, under its title.
        precedence: For built-in metrics only: a leaderboard is ranked by the metric with the lowest.

    Examples:
        >>> import bones
        >>> class LargestError(bones.Metric):
        ...     heading = "largest error"
        ...     def score(self, estimate, problem):
        ...         return (estimate.values - problem.reference).abs().amax(1)
        >>> metrics = {"largest": LargestError()}
        >>> found = bones.compare(lambda rows: rows.prod(1), [[1, 2]], [[0, 0]], ["exact"], metrics=metrics)
        >>> found.scores["largest"].tolist()
        [0.0]
    """

    heading: str | None = None
    best: Literal["low", "high"] | float = "low"
    needs: Collection[str] = ("reference",)
    short_heading: str | None = None
    decimals: int | None = None
    version: int = 1
    meaning: str = "mean over the instances"
    precedence: int | None = None

    @abstractmethod
    def score(self, estimate: Estimate, problem: Problem) -> Tensor | NDArray[Any]:
        """Scores the estimate of each instance. A run records the mean and the median of the scores.

        Args:
            estimate: The explainer's result: its `values` [n, d], and its `standard_errors` if it has any.
            problem: The problem that was explained: its instances `x`, its `game` and its `reference` [n, d].

        Returns:
            A tensor or an array [n], with NaN where the metric is undefined.
        """


class ReferenceMetric(Metric):
    """A metric of the values and the reference alone, which can be recomputed from a stored run."""

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        assert problem.reference is not None
        return self.compare(estimate.values, problem.reference, problem.empty)

    @abstractmethod
    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        """Returns scores [n] of `values` [n, d] against `reference` [n, d], given the base values [n]."""


class Distance(ReferenceMetric):
    """The sum of the absolute errors, each raised to `power`. Every distance also gets a P-score."""

    power: ClassVar[int]

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        return (values - reference).abs().pow(self.power).sum(1)
