"""Estimates how far a problem's values are off, because its background or its distribution is a sample's."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate
from bones.explainers.batches import explain_in_batches
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import fewest_pairs, too_wide
from bones.problem.model_plan import ModelPlan
from bones.problem.plan import BuiltGame
from bones.support.cache import cache_in_use, cached
from bones.support.console import progress, warn
from bones.support.errors import BonesError
from bones.support.runtime import stream

_VERSION = 2
_POOL, _EVALUATED = 20, 4  # In multiples of the background's size.
_MOST_INSTANCES = 20


def background_l1(
    plan: ModelPlan, built: BuiltGame, problem_id: str, reference: Tensor | None
) -> float | None:
    """Returns the mean L1 between the marginal values and those on all training rows, if it can be estimated.

    All instances share one background, so its sampling error does not average out. The distance is therefore
    measured for this particular background, and not predicted from its size.
    """
    if len(plan.background) == len(plan.train):
        return 0
    if reference is None or (too_wide(plan.index, len(plan.players)) and not built.game.has_closed_form):
        return None
    with cache_in_use(plan.spec.use_cache):
        key = [_VERSION, problem_id, plan.spec.seed]
        try:
            return cached("background error", key, partial(_measure, plan, built, reference))["l1"].item()
        except BonesError as error:  # The model may fail on rows that the problem itself never evaluates.
            warn(f"background_l1 is left out. On other training rows: {error}")
            return None


def distribution_l1(plan: ModelPlan, built: BuiltGame, problem_id: str) -> dict[str, float]:
    """Returns the mean L1 that is expected from fitting the distribution, under that name, if it is known."""

    def measure() -> dict[str, Tensor]:
        x, target = plan.x[:_MOST_INSTANCES].to(plan.spec.device), built.target[:_MOST_INSTANCES]
        errors = plan.distribution_errors(built, x, target)
        return {"errors": torch.zeros(0) if errors is None else errors[:, plan.terms.top].sum(1)}

    errors = cached("distribution error", [_VERSION, problem_id], measure)["errors"]
    return {"distribution_l1": math.sqrt(2 / math.pi) * errors.mean().item()} if len(errors) else {}


def _measure(plan: ModelPlan, built: BuiltGame, reference: Tensor) -> dict[str, Tensor]:
    """Compares the values with those on a larger pool of rows, which starts with the background."""
    own, available = len(plan.background), len(plan.train)
    pool = plan.draw("training", min(available, _POOL * own), "game.background").x
    pairs_each = int(fewest_pairs(np.array(len(plan.players)), plan.index))
    budget = f"{2 * pairs_each * _EVALUATED * own + 1}rows"
    game = plan.removal.game(replace(plan.context, background=pool), built.blackbox.model(plan.output))
    on_pool = _explain(plan, replace(built, game=game), budget)
    # A sampled reference has no standard errors, so its own error would be mistaken for the background's.
    on_own = Estimate(reference) if plan.reference_mode == "exact" else _explain(plan, built, budget)
    top = plan.terms.top
    gaps, errors = (on_pool.values - on_own.values)[:, top], (on_pool.standard_errors, on_own.standard_errors)
    noise = sum(each[:, top].square().sum() for each in errors if each is not None)
    not_noise = (1 - noise / gaps.square().sum().clamp(min=1e-300)).clamp(min=0).sqrt()
    beyond_pool = math.sqrt((1 / own - 1 / available) / (1 / own - 1 / len(pool)))
    return {"l1": (gaps.abs().sum(1).mean() * not_noise * beyond_pool)[None]}


@torch.no_grad()
def _explain(plan: ModelPlan, built: BuiltGame, budget: str) -> Estimate:
    task, x, rng = plan.task(built, budget), plan.x.to(plan.spec.device), stream(plan.spec.seed, "background")
    explainer = Exact() if task.game.has_closed_form else RowWise()
    explainer.fit(replace(task, train=task.train[:0]), rng)
    size = explainer.instances_at_once(task, task.row_budget)
    with progress("Measuring the background's error") as update:
        return explain_in_batches(explainer, task, x, built.target, rng, size, update)[0]
