"""From a call's results to its table of scores, against a reference that can tell them apart."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor

from bones.experiment.run import Result, scored, summaries
from bones.metrics.base import Metric
from bones.metrics.distances import L1
from bones.problem.problem import Problem
from bones.report.measures import Measures, measures_of
from bones.report.statistics.bounds import with_bounds
from bones.support.errors import as_list
from bones.support.gpu import strict_arithmetic


def without_reference(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """The metrics that can be scored before the reference is final."""
    return {name: each for name, each in metrics.items() if "reference" not in as_list(each.needs)}


def completed(result: Result, problem: Problem, metrics: Mapping[str, Metric]) -> Result:
    """The result with those of the `metrics` that it lacks, against the problem's final reference."""
    lacking = {name: metric for name, metric in metrics.items() if name not in result.scores}
    with strict_arithmetic(problem.x.device):
        found = result.scores | scored(result.estimate, problem, lacking)[0]
    scores = {name: found[name] for name in metrics if name in found}
    own_error = {"reference_l1": problem.reference_l1 or 0.0}
    return replace(result, scores=scores, metrics=summaries(scores) | result.metrics | own_error)


def judged(
    scores: pd.DataFrame,
    values: Mapping[Any, Tensor],
    reference: Tensor,
    empty: Tensor,
    measures: Measures,
    own_error: float | None,
) -> pd.DataFrame:
    """`with_bounds` for `scores` whose rows are those of the `values` [n, d], whichever metrics they have."""
    l1 = pd.Series(
        [L1().compare(each, reference).mean().item() for each in values.values()], scores.index, float
    )
    rounding = measures_of({"l1": L1()}, reference, empty)["l1"].tolerance
    return with_bounds(scores.assign(is_exact=False), measures, l1, rounding, own_error)
