"""The coverage of an explainer's error bars."""

from torch import Tensor

from bones.explainers.base import Estimate
from bones.explainers.intervals import NORMAL_95
from bones.metrics.base import Metric
from bones.metrics.distances import tie_tolerance
from bones.problem.problem import Problem


class Coverage(Metric):
    """The share of the reference's values that lie within 1.96 standard errors of the estimate.

    A value that is exact up to rounding is left out, since it tests no interval. A value that lies outside
    its interval by rounding alone counts as covered.
    """

    best, needs, decimals, precedence = 0.95, ("reference", "standard_errors"), 3, 9
    meaning, version = "share of true values within the 95% error bars", 2

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        assert problem.reference is not None and estimate.standard_errors is not None
        errors, claimed = (estimate.values - problem.reference).abs(), estimate.standard_errors
        rounding = tie_tolerance(problem.reference.abs().sum(1), problem.empty)[:, None]
        is_counted = errors > rounding
        return (is_counted & (errors <= NORMAL_95 * claimed + rounding)).sum(1) / is_counted.sum(1).double()
