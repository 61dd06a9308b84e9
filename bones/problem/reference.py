"""The values that estimators are scored against."""

import time
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from bones.cache import cached
from bones.checkpoints import checkpoints
from bones.console import duration, progress, say
from bones.explainers.base import Task
from bones.explainers.batches import batch_size, explain_in_batches
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.meter import Meter
from bones.problem.plan import Plan
from bones.runtime import stream

_VERSION = 1
_LARGEST_PIECE = 128
_CHUNKS_PER_PIECE = 4096
_PROBE_ROWS = 2**19


def reference_key(plan: Plan) -> list[object]:
    """What decides the reference, given the game."""
    sampling = [plan.reference_budget, plan.seed] if plan.reference_mode == "sampled" else []
    return [_VERSION, plan.reference_mode, *sampling]


def cached_reference(plan: Plan, task: Task, x: Tensor, target: Tensor, key: object) -> tuple[Tensor, float]:
    """Values [n, d], and the mean L1 of their own error."""
    is_exact = plan.reference_mode == "exact"

    def build() -> dict[str, Tensor]:
        rows = plan.exact_rows if is_exact else _sampled_rows(plan, task)
        seconds = rows / _rows_per_second(task, x, rows)
        say(f"  Computing the {plan.reference_mode} reference: {rows:.2g} rows, about {duration(seconds)}")
        compute = _exact if is_exact else _sampled
        size = _piece_size(task, rows / len(x))
        work = [
            partial(compute, plan, task, x, target, slice(at, at + size)) for at in range(0, len(x), size)
        ]
        pieces = []
        with progress("Reference", announced=True) as update:
            for piece in checkpoints().pieces(f"by-{size}", work):
                pieces.append(piece)
                update(len(pieces) / len(work))
        return {name: torch.cat([piece[name] for piece in pieces]) for name in ("values", "error")}

    reference = cached("reference", key, build)
    return reference["values"], reference["error"].mean().item()


def _piece_size(task: Task, rows_each: float) -> int:
    """As many instances as take seconds, not minutes."""
    rows = task.game.chunk_rows * (1 if task.regions else _CHUNKS_PER_PIECE)
    return max(1, min(_LARGEST_PIECE, int(rows / max(1, rows_each))))


def _exact(plan: Plan, task: Task, x: Tensor, target: Tensor, part: slice) -> dict[str, Tensor]:
    values = Exact().explain(task, x[part], target[part], stream(plan.seed, "reference")).values
    return {"values": values.cpu(), "error": torch.zeros(len(values))}


def _sampled(plan: Plan, task: Task, x: Tensor, target: Tensor, part: slice) -> dict[str, Tensor]:
    task = replace(task, budget=plan.reference_budget)
    size = batch_size(task, task.budget * task.game.components)

    def estimate(half: int) -> Tensor:
        rng = stream(plan.seed, f"reference {half}")
        rng.spawn(part.start)  # Each instance gets the stream that it would in one pass over all.
        return explain_in_batches(KernelSHAP(), task, x[part], target[part], rng, size)[0].values

    first, second = estimate(0), estimate(1)
    # The mean of two independent estimates errs as much as half their difference does.
    return {"values": (first + second) / 2, "error": (first - second).abs().sum(1) / 2}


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
