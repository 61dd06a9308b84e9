"""The values that estimators are scored against."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from bones.cache import cached
from bones.console import duration, progress, say
from bones.errors import BonesError
from bones.explainers.base import Task
from bones.explainers.batches import batch_size, explain_in_batches
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.meter import Meter
from bones.problem.plan import Plan
from bones.runtime import stream

_VERSION = 1
_EXACT_BATCH = 128
_PROBE_ROWS = 2**19


def reference_key(plan: Plan) -> list[object]:
    """What decides the reference, given the game."""
    sampling = [plan.reference_budget, plan.seed] if plan.reference_mode == "sampled" else []
    return [_VERSION, plan.reference_mode, *sampling]


def cached_reference(plan: Plan, task: Task, x: Tensor, target: Tensor, key: object) -> tuple[Tensor, float]:
    """Values [n, d], and the mean L1 of their own error."""
    compute = _exact if plan.reference_mode == "exact" else _sampled

    def build() -> dict[str, Tensor]:
        rows = plan.exact_rows if compute is _exact else _sampled_rows(plan, task)
        seconds = rows / _rows_per_second(task, x, rows)
        say(f"  Computing the {plan.reference_mode} reference: {rows:.2g} rows, about {duration(seconds)}")
        with progress("Reference") as update:
            values, error = compute(plan, task, x, target, update)
        if not values.isfinite().all():
            raise BonesError("The black box returned NaN or infinity while the reference was computed.")
        return {"values": values, "error": error}

    reference = cached("reference", key, build)
    return reference["values"], reference["error"].mean().item()


def _exact(
    plan: Plan, task: Task, x: Tensor, target: Tensor, update: Callable[[float], None]
) -> tuple[Tensor, Tensor]:
    watched = task.metered(Meter(on_charge=lambda rows: update(rows / plan.exact_rows)))
    rng = stream(plan.seed, "reference")
    batches = zip(x.split(_EXACT_BATCH), target.split(_EXACT_BATCH), strict=True)
    values = torch.cat([Exact().explain(watched, *batch, rng).values for batch in batches])
    return values, torch.zeros(len(x))


def _sampled(
    plan: Plan, task: Task, x: Tensor, target: Tensor, update: Callable[[float], None]
) -> tuple[Tensor, Tensor]:
    task = replace(task, budget=plan.reference_budget)
    size = batch_size(task, task.budget * task.game.components)

    def estimate(half: int) -> Tensor:
        rng = stream(plan.seed, f"reference {half}")
        found, _ = explain_in_batches(
            KernelSHAP(), task, x, target, rng, size, lambda done: update((half + done) / 2)
        )
        return found.values

    first, second = estimate(0), estimate(1)
    # The mean of two independent estimates errs as much as half their difference does.
    return (first + second) / 2, (first - second).abs().sum(1) / 2


def _sampled_rows(plan: Plan, task: Task) -> float:
    coalitions = min(plan.reference_budget, 2**task.game.players)
    return 2 * len(plan.instances) * coalitions * task.game.components


def _rows_per_second(task: Task, x: Tensor, rows: float) -> float:
    """The better of two short trials, each a small part of the `rows` to come."""
    game = task.game.metered(Meter())
    most = game.chunk_rows if task.regions else _PROBE_ROWS
    coalitions = max(1, int(min(most, rows / 200)) // game.components)
    keep = torch.from_numpy(stream(0, "probe").random((1, coalitions, game.players)) < 0.5).to(x.device)

    def trial() -> float:
        start = time.perf_counter()
        game(x[:1], keep).cpu()
        return time.perf_counter() - start

    return coalitions * game.components / min(trial(), trial())
