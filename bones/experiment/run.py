"""Runs one explainer on one problem: it fits, warms up, explains and scores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.experiment.binding import BoundExplainer
from bones.explainers.base import Estimate, Explainer
from bones.explainers.batches import checked_array
from bones.explainers.phases import CurveLogger, Numbers, announce_training, timed_explain, timed_fit
from bones.explainers.weights import IgnoredWeightsError
from bones.metrics.base import Metric, ReferenceMetric
from bones.metrics.curves import CurveArea, fractions
from bones.metrics.orders import by_order, of_order
from bones.problem.problem import Problem, cut_to, joined_rows, joined_values, parts_of
from bones.support.console import say
from bones.support.errors import as_list
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import seeded_torch, stream

# `unsupported` may call the black box on this many rows for free. More are counted as training.
_FREE_PROBE_ROWS = 10


@dataclass(frozen=True)
class Result:
    """`scores` holds each metric per instance [n]; `metrics` holds their means and medians, and the costs.

    `curves` holds the curves [n, K] behind the metrics that are areas.
    """

    estimate: Estimate
    scores: dict[str, Tensor]
    metrics: Numbers
    curves: dict[str, Tensor] = field(default_factory=dict)

    def arrays(self, problem: Problem) -> dict[str, NDArray[np.generic]]:
        """Returns the contents of `attributions.npz`."""
        plan = problem.plan
        parts = {
            "values": self.estimate.values,
            "standard_errors": self.estimate.standard_errors,
            "background_errors": self.estimate.background_errors,
            "at_cap": self.estimate.at_cap,
            "fell_back": self.estimate.fell_back,
            **{name: getattr(problem, name) for name in ("reference", "target", "full", "empty")},
            "players": problem.players.names,
            "sizes": plan.sizes,
            **({"terms": plan.term_names, "orders": plan.terms.sizes} if plan.index.order > 1 else {}),
            "classes": plan.source.classes,
            "fractions": fractions(problem.game.players) if self.curves else None,
            **{f"score_{name}": scores for name, scores in self.scores.items()},
            **{f"curve_{name}": curve for name, curve in self.curves.items()},
            **plan.arrays(self.estimate),
        }
        given = {name: part.cpu() if isinstance(part, Tensor) else part for name, part in parts.items()}
        return {name: np.asarray(part) for name, part in given.items() if part is not None}


@dataclass(frozen=True)
class Skipped:
    """The explainer does not support the problem."""

    reason: str


def run_experiment(
    problem: Problem,
    explainer: Explainer,
    metrics: Mapping[str, Metric],
    budget: int | str,
    seed: int,
    log_curves: CurveLogger = lambda step, curves: None,
    checkpoints: Path | None = None,
    training_rows: int | None = None,
) -> Result | Skipped:
    """Fits, explains and scores.

    A long fit saves its progress in the folder `checkpoints`, and resumes from there. It fails if it asks for
    more model rows than `training_rows`.
    """
    parts, estimates, costs = parts_of(problem), list[Estimate](), list[Numbers]()
    for part in parts:
        explainer.validate(part.plan.workload(budget))
    with strict_arithmetic(problem.x.device):
        for part in reversed(parts):  # The part with the most players is the likeliest to be skipped.
            bound = BoundExplainer.of(explainer, part.plan, part, budget, seed)
            fit = partial(timed_fit, log_curves=log_curves, most_rows=training_rows)
            folder = checkpoints if len(parts) == 1 else None
            found = _fitted_and_run(bound, part, seed, partial(fit, checkpoints=folder), part is parts[-1])
            if isinstance(found, Skipped):
                return found
            estimates.insert(0, found[0])
            costs.insert(0, found[1])
        estimate = _joined_estimate(estimates, problem)
        scores, curves = scored(estimate, problem, metrics)
        facts = problem.facts()
    if problem.index.adds_up:
        gaps = estimate.values.sum(1) - (problem.full - problem.empty)
        facts["efficiency_gap"] = gaps.abs().mean().item()
    if estimate.fell_back is not None:
        sent = int(estimate.fell_back.sum())
        say(f"  {sent} of {len(problem.x)} instance(s) went to rowwise to meet the tolerance")
    if estimate.at_cap is not None:
        facts["instances_at_cap"] = capped = int(estimate.at_cap.sum())
        cap = f"budget={budget}" if explainer.uses_budget else "the limit on sampling"
        say(f"  {capped} of {len(problem.x)} instance(s) did not show the tolerance within {cap}")
    return Result(estimate, scores, summaries(scores) | facts | _joined_costs(costs, parts), curves)


def _fitted_and_run(
    bound: BoundExplainer, problem: Problem, seed: int, fit: Callable[..., Numbers], warms_up: bool
) -> tuple[Estimate, Numbers] | Skipped:
    explainer, task = bound.explainer, bound.task
    try:
        if reason := bound.unsupported():
            return Skipped(reason)
        rows_to_decide = task.game.meter.rows
        work = announce_training(explainer, task)
        with seeded_torch(stream(seed, "torch")):
            costs = fit(explainer, task, seed, work=work)
            estimate, inference = timed_explain(explainer, task, problem.x, problem.target, seed, warms_up)
    except IgnoredWeightsError as error:
        return Skipped(str(error))
    if rows_to_decide > _FREE_PROBE_ROWS:
        costs["train_model_rows"] += rows_to_decide
    return bound.valid_part(estimate), costs | inference


def _joined_estimate(estimates: Sequence[Estimate], problem: Problem) -> Estimate:
    """Keeps the fields that every part has."""
    by_field = {name: [getattr(each, name) for each in estimates] for name in vars(estimates[0])}
    known = {name: parts for name, parts in by_field.items() if all(part is not None for part in parts)}
    return Estimate(**{name: joined_values(parts, problem) for name, parts in known.items()})


def _joined_costs(costs: Sequence[Numbers], parts: Sequence[Problem]) -> Numbers:
    """Adds up the parts' costs of training, and averages their costs per instance."""
    shares = [len(part.x) / sum(len(each.x) for each in parts) for part in parts]
    return {
        name: sum(
            each[name] * (1 if "train" in name else share) for each, share in zip(costs, shares, strict=True)
        )
        for name in costs[0]
    }


def scored(
    estimate: Estimate, problem: Problem, metrics: Mapping[str, Metric]
) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns each measurable metric's scores [n], and the curves [n, K] of the metrics that are areas."""
    scores, curves = defaultdict(list), defaultdict(list)
    for part in parts_of(problem):
        size, fields = len(part.players), vars(estimate).items()
        own = Estimate(**{name: cut_to(each, problem, size) for name, each in fields if each is not None})
        for name, found, curve in _scores_of_part(own, part, metrics):
            scores[name].append(found)
            if curve is not None:  # The points of a part with fewer players lie at other fractions.
                points = (np.interp(fractions(len(problem.players)), fractions(size), each) for each in curve)
                curves[name].append(torch.from_numpy(np.stack(list(points))))
    return (
        {name: joined_rows(parts, problem) for name, parts in scores.items()},
        {name: joined_rows(parts, problem) for name, parts in curves.items()},
    )


def _scores_of_part(
    whole: Estimate, whole_problem: Problem, metrics: Mapping[str, Metric]
) -> Iterator[tuple[str, Tensor, Tensor | None]]:
    usable = measurable(metrics, whole_problem, whole)
    for name, (_, metric, order) in by_order(usable, whole_problem.plan.terms).items():
        (estimate, problem), curve = of_order(whole, whole_problem, order), None
        if isinstance(metric, CurveArea):
            curve = metric.curve(estimate.values, problem)
            found: object = metric.area(curve, problem.game.players)
        elif isinstance(metric, ReferenceMetric):  # These only read, so they need no copy of the black box.
            found = metric.score(estimate, problem)
        else:
            found = metric.score(deepcopy(estimate), problem.copy())
        subject = f"The metric {name} returned scores"
        yield name, checked_array(found, {"instances": len(problem.x)}, subject, allow_nan=True), curve


def measurable(
    metrics: Mapping[str, Metric], problem: Problem, estimate: Estimate | None = None
) -> dict[str, Metric]:
    """Returns the metrics whose needs the problem meets, and the estimate too if one is given."""
    has = {"reference": problem.reference is not None}
    has["standard_errors"] = estimate is None or estimate.standard_errors is not None
    return {name: each for name, each in metrics.items() if all(has[need] for need in as_list(each.needs))}


def summaries(scores: Mapping[str, Tensor]) -> Numbers:
    """Returns each metric's mean and median. Instances where it is undefined are omitted and counted."""
    means = {}
    for name, values in scores.items():
        undefined = values.isnan()
        if undefined.any():
            means[f"{name}_undefined"] = float(undefined.sum())
        if not undefined.all():
            means[name] = values.nanmean().item()
            means[f"{name}_median"] = values.nanquantile(0.5).item()
    return means
