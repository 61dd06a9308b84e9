"""From a call's results to its table of scores, against a reference that can tell them apart."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import pandas as pd
from torch import Tensor

from bones.errors import as_list
from bones.experiment import Result, measurable
from bones.explainers.batches import checked_array
from bones.gpu import strict_arithmetic
from bones.metrics.base import Metric, ReferenceMetric
from bones.metrics.distances import L1
from bones.problem.problem import Problem
from bones.report.bounds import with_bounds
from bones.report.measures import Measures, measures_of


def without_reference(metrics: Mapping[str, Metric]) -> dict[str, Metric]:
    """The metrics that can be scored before the reference is final."""
    return {name: each for name, each in metrics.items() if "reference" not in as_list(each.needs)}


def completed(result: Result, problem: Problem, metrics: Mapping[str, Metric]) -> Result:
    """The result with those of the `metrics` that it lacks, against the problem's final reference."""
    scores, summaries = dict(result.scores), dict[str, float]()
    for name, metric in measurable(metrics, problem, result.estimate).items():
        if name not in scores:
            is_safe = isinstance(metric, ReferenceMetric)
            with strict_arithmetic(problem.x.device):
                found = metric.score(deepcopy(result.estimate), problem if is_safe else problem.copy())
            subject, shape = f"The metric {name} returned scores", {"instances": len(problem.x)}
            scores[name] = checked_array(found, shape, subject, allow_nan=True)
        own = pd.Series(scores[name].numpy())
        summaries |= {f"{name}_undefined": float(own.isna().sum())} if own.isna().any() else {}
        summaries |= {name: own.mean(), f"{name}_median": own.median()} if own.notna().any() else {}
    own_error = {"reference_l1": problem.reference_l1 or 0.0}
    return replace(result, scores=scores, metrics=summaries | result.metrics | own_error)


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
