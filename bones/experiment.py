"""One explainer on one problem: fit, warm up, explain, score. The clock and the meters live here."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.checkpoints import resumable
from bones.console import progress
from bones.errors import BonesError
from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.batches import batch_size, explain_in_batches
from bones.metrics.base import Metric
from bones.metrics.curves import CurveArea, fractions
from bones.problem.problem import Problem
from bones.runtime import Stopwatch, seeded_torch, stream

CurveLogger = Callable[[int, dict[str, float]], None]


@dataclass(frozen=True)
class Result:
    """`scores` holds each metric per instance [n]; `metrics` holds their means, the times and the counts.

    `curves` holds the curves [n, K] behind the metrics that are areas.
    """

    estimate: Estimate
    scores: dict[str, Tensor]
    metrics: dict[str, float]
    curves: dict[str, Tensor] = field(default_factory=dict)

    def arrays(self, problem: Problem) -> dict[str, NDArray[np.generic]]:
        """The contents of `attributions.npz`."""
        plan = problem.plan
        tensors = {
            "values": self.estimate.values,
            "standard_errors": self.estimate.standard_errors,
            "reference": problem.reference,
            "target": problem.target,
            "full": problem.full,
            "empty": problem.empty,
            "fractions": fractions(len(plan.players)) if self.curves else None,
        }
        tensors |= {f"score_{name}": scores for name, scores in self.scores.items()}
        tensors |= {f"curve_{name}": curve for name, curve in self.curves.items()}
        if plan.regions is None:
            tensors |= {"x": problem.x, "background": plan.background}
        else:
            native = self.estimate.pixels
            pixels = plan.regions.spread(self.estimate.values) if native is None else native
            images = (255 * problem.x).round().byte().permute(0, 2, 3, 1)
            tensors |= {"images": images, "pixels": pixels.float(), "regions": plan.regions.owners().int()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items() if tensor is not None}
        names = {"players": plan.players, "classes": plan.dataset.classes}
        return arrays | {name: np.array(words, dtype=str) for name, words in names.items()}


@dataclass(frozen=True)
class Skipped:
    reason: str


def run_experiment(
    problem: Problem,
    explainer: Explainer,
    metrics: Mapping[str, Metric],
    budget: int,
    seed: int,
    log_curves: CurveLogger = lambda step, curves: None,
    checkpoints: Path | None = None,
) -> Result | Skipped:
    """A long fit saves its progress in the folder `checkpoints`, and goes on from what it finds there."""
    explainer.validate(problem.plan.workload(budget))
    task = problem.task(budget)
    if reason := explainer.unsupported(task):
        return Skipped(reason)
    with seeded_torch(stream(seed, "torch")):
        costs = _fit(explainer, task, seed, log_curves, checkpoints)
        estimate, inference_costs = _explain(explainer, task, problem, seed)
    scores, curves = {}, {}
    for name, metric in measurable(metrics, problem).items():
        if isinstance(metric, CurveArea):
            curves[name] = metric.curve(estimate.values, problem)
            scores[name] = metric.area(curves[name], problem.game.players)
        else:
            scores[name] = metric(estimate.values, problem)
    gap = (estimate.values.sum(1) - (problem.full - problem.empty)).abs().mean().item()
    facts = problem.facts() | {"efficiency_gap": gap}
    for name, values in scores.items():
        if values.isinf().any():
            raise BonesError(f"The metric {name} is infinite for some instances.")
    return Result(estimate, scores, _means(scores) | facts | costs | inference_costs, curves)


def measurable(metrics: Mapping[str, Metric], problem: Problem) -> dict[str, Metric]:
    """Leaves out the metrics that need a reference, if the problem has none."""
    has_reference = problem.reference is not None
    return {name: metric for name, metric in metrics.items() if has_reference or not metric.needs_reference}


def _fit(
    explainer: Explainer, task: Task, seed: int, log_curves: CurveLogger, checkpoints: Path | None
) -> dict[str, float]:
    clock = Stopwatch(task.device)
    task.game.meter.restart()
    if type(explainer).fit is not Explainer.fit:
        rng = stream(seed, "fit")
        with progress("Training") as update:

            def report(step: int, steps: int, curves: dict[str, float]) -> None:
                with clock.paused():
                    update(step / steps)
                    if curves:
                        log_curves(step, curves)

            task = replace(task, report=report)
            with resumable(checkpoints, clock, task.game.meter), clock.running():
                explainer.fit(task, rng)
    return {"train_seconds": clock.seconds, "train_model_rows": task.game.meter.rows}


def _explain(
    explainer: Explainer, task: Task, problem: Problem, seed: int
) -> tuple[Estimate, dict[str, float]]:
    # Warming up on a training row leaves nothing about an explained instance to remember.
    first_class = torch.zeros(1, dtype=torch.long, device=task.device)
    _, rows = explain_in_batches(
        explainer, task, task.train[:1], first_class, stream(seed, "warm-up"), size=1
    )
    clock, rng, size = Stopwatch(task.device), stream(seed, "explain"), batch_size(task, rows)
    with progress("Explaining") as update:

        def on_batch(done: float) -> None:
            with clock.paused():
                update(done)

        with clock.running():
            estimate, rows = explain_in_batches(
                explainer, task, problem.x, problem.target, rng, size, on_batch
            )
    count = len(problem.x)
    return estimate, {"inference_seconds": clock.seconds / count, "inference_model_rows": rows / count}


def _means(scores: Mapping[str, Tensor]) -> dict[str, float]:
    """Instances where a metric is undefined are left out of its mean, and counted."""
    means = {}
    for name, values in scores.items():
        undefined = values.isnan()
        if undefined.any():
            means[f"{name}_undefined"] = float(undefined.sum())
        if not undefined.all():
            means[name] = values.nanmean().item()
    return means
