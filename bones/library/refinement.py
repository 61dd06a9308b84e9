"""Refines a sampled reference until it is clearly more accurate than the estimates that it scores."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bones.explainers.batches import explain_in_batches
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import least_rows
from bones.metrics.distances import tie_tolerance
from bones.problem.problem import Problem, joined_values, parts_of
from bones.problem.reference import mean_of_two
from bones.report.statistics.bounds import RESOLUTION
from bones.support.console import progress, say
from bones.support.gpu import strict_arithmetic
from bones.support.runtime import stream

_MIN_RATIO, _TARGET_RATIO = 4, 4.5  # The closest estimate's L1 error divided by the reference's.
_MIN_GROWTH, _MAX_GROWTH = 1.5, 8
_CAP_IN_BUDGETS, _MIN_CAP_IN_COALITIONS, _MAX_ROWS = 64, 32_768, 10**9
_EXACT_PREMIUM = 4  # Exact values may cost this many times the next round, since no more rounds follow.
_TOO_ROUGH = "The sampled reference is too rough for these explainers."
REFINE_IN_LIBRARY = 'Pass reference="exact", or add a larger budget, which raises the cap on refinement.'


def refined(problem: Problem, estimates: Sequence[Tensor], largest_rows: float) -> tuple[Problem, bool]:
    """Returns the problem with a reference that resolves the `estimates` [n, d], and whether it is exact.

    `largest_rows` is the largest cost, in model rows per instance, of an explainer with a budget. Each round
    adds two row-wise estimates, from random streams that no explainer uses. The total cost is capped.
    """
    game, instances, parts = problem.game, len(problem.x), parts_of(problem)
    cap = max(_CAP_IN_BUDGETS * largest_rows, _MIN_CAP_IN_COALITIONS * game.components)
    cap = min(cap, _MAX_ROWS / instances)
    first_rows = 2 * problem.plan.spec.reference.budget * game.components
    values, error, spent, best = torch.zeros(1), 0.0, 0, problem
    while (growth := _growth_needed(best, estimates)) > 1:
        wanted = spent * (growth - 1) if spent else max(first_rows, _MIN_RATIO * largest_rows)
        rows = int(min(wanted, cap - spent))
        if (work := sum(each.game.exact_work(each.x) for each in parts)) <= instances * min(
            _EXACT_PREMIUM * rows, cap - spent
        ):
            say(f"  {_TOO_ROUGH} Computing exact values, for the work of {work:.2g} model rows")
            exact = joined_values([_exact_values(each) for each in parts], problem)
            return replace(problem, reference=exact, reference_l1=0.0), True
        if rows < 2 * least_rows(problem.index, game.players) or rows < spent / 20:
            break
        cost = f"{rows * instances:.2g} more model rows, of at most {cap * instances:.2g}"
        say(f"  {_TOO_ROUGH} Refining it with {cost}")
        sampled = [_sampled_values(each, rows // 2, f"reference after {spent}") for each in parts]
        new_values, errors = (joined_values(each, problem) for each in zip(*sampled, strict=True))
        share, spent = rows / (spent + rows), spent + rows
        values = (1 - share) * values + share * new_values
        error = math.hypot((1 - share) * error, share * errors.mean().item())
        if error < (problem.reference_l1 or 0):
            best = replace(problem, reference=values, reference_l1=error)
    return best, False


def _growth_needed(problem: Problem, estimates: Sequence[Tensor]) -> float:
    """Returns the factor by which the reference's budget must grow to resolve every estimate, or 1."""
    reference, error = problem.top_reference, problem.reference_l1
    assert reference is not None and error is not None
    gaps = (each[:, problem.plan.terms.top] - reference for each in estimates)
    closest = min((each.abs().sum(1).mean().item() for each in gaps), default=math.inf)
    rounding = tie_tolerance(reference.abs().sum(1).mean(), problem.empty.abs().mean()).item()
    if closest >= _MIN_RATIO * error or RESOLUTION * error <= rounding:
        return 1
    # Independent errors add in squares, and the reference's squared error falls as its work grows.
    estimate_squared = max(closest**2 - error**2, (_TARGET_RATIO * error) ** 2 / _MAX_GROWTH)
    return max(_MIN_GROWTH, (_TARGET_RATIO * error) ** 2 / estimate_squared)


def _sampled_values(problem: Problem, rows: int, name: str) -> tuple[Tensor, Tensor]:
    """Returns the mean [n, d] of two estimates of `rows` model rows per instance, and its L1 error [n]."""
    task, sampler, halves = problem.task(f"{rows}rows"), RowWise(), list[Tensor]()
    size = sampler.instances_at_once(task, rows)
    with strict_arithmetic(problem.x.device), progress("Reference") as update:
        for half in range(2):
            rng = stream(problem.seed, f"{name} {half}")
            found, _ = explain_in_batches(
                sampler,
                task,
                problem.x,
                problem.target,
                rng,
                size,
                lambda done: update((len(halves) + done) / 2),
            )
            halves.append(found.values)
    return mean_of_two(halves[0], halves[1], task.terms.top)


def _exact_values(problem: Problem) -> Tensor:
    task, rng = problem.task(1), stream(problem.seed, "reference")
    size = Exact().instances_at_once(task, task.game.exact_rows(problem.x) / len(problem.x))
    with strict_arithmetic(problem.x.device), progress("Reference") as update:
        return explain_in_batches(Exact(), task, problem.x, problem.target, rng, size, update)[0].values
