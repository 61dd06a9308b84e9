"""Chooses the explainer for `"auto"`: exact values if they are cheap, or else row-wise sampling."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.budget import Budget
from bones.explainers.intervals import background_errors
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.explainer import evidence_pairs
from bones.games.speed import rows_per_second
from bones.models.output import MARGIN
from bones.problem.problem import Problem
from bones.support.console import duration
from bones.support.errors import not_known

_TOLERANCE = 0.02
_CHEAP_SECONDS, _LONG_SECONDS = 10, 60
_PARTS = 20
_LEAST_CAP, _CAP_PER_PLAYER = 1_000_000, 4000
_FIRST_ROUND_ROWS, _SPARE_PAIRS = 100, 20


@dataclass(frozen=True)
class Choice:
    """The `explainer` to run under that `name`, its `budget`, and the `reason` in a sentence or two."""

    name: str
    explainer: Explainer
    budget: int | str
    reason: str


class ExactInParts(Explainer):
    """Averages the exact values on random parts of the components. Their spread gives `background_errors`."""

    uses_budget = False

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        order = torch.from_numpy(rng.permutation(task.game.components))
        parts = order.tensor_split(min(_PARTS, len(order)))
        self.games = [task.game.with_components(part) for part in parts]

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        """Small batches let the progress be shown."""
        usual = Exact().instances_at_once(task, rows_each)
        return usual if task.game.has_closed_form else max(1, min(usual, int(2**20 / max(1, rows_each))))

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        parts = torch.stack([game.target_values(x, target) for game in self.games])
        rows = torch.tensor([game.components for game in self.games])
        values = (rows.to(parts)[:, None, None] * parts).sum(0) / task.game.components
        return Estimate(values, torch.zeros_like(values), background_errors=background_errors(parts, rows))


def sampler_for(settings: Mapping[str, Any]) -> RowWise:
    """Validates the settings before any work is done, and returns the sampler."""
    for key in settings.keys() - {"tolerance"}:
        raise not_known("auto.setting", key, ["tolerance"])
    return RowWise(_TOLERANCE if (asked := settings.get("tolerance")) is None else asked)


def choose(problem: Problem, sampler: RowWise, budget: int | str | None) -> Choice:
    """Chooses by the model's measured speed. The `budget` caps the sampler, and not exact values."""
    game, instances = problem.game, len(problem.x)
    if game.has_closed_form:
        return Choice(
            "exact", ExactInParts(), 1, "the output is a sum of trees' leaves, which has a closed form"
        )
    speed = rows_per_second(game, problem.x[:1])
    exact_rows = game.exact_rows(problem.x)
    budget = budget or f"{max(_LEAST_CAP, _CAP_PER_PLAYER * game.players)}rows"
    asked, components = Budget.of(budget), game.components
    cap = asked.coalitions(game.players, components) * components + asked.spare_rows(components)
    pairs = min(components, _FIRST_ROUND_ROWS) * (game.players + _SPARE_PAIRS)
    first_round = 2 * max(pairs, evidence_pairs(game.players))
    least, most = instances * min(first_round, cap), min(instances * cap, exact_rows)
    enumeration = f"all coalitions take {exact_rows:.2g} model rows, about {duration(exact_rows / speed)}"
    if exact_rows / speed <= _CHEAP_SECONDS or exact_rows <= 2 * least:
        no_cheaper = ", and sampling would save little" if exact_rows / speed > _CHEAP_SECONDS else ""
        advice = _advice(exact_rows / speed, "")
        return Choice("exact", ExactInParts(), 1, f"{enumeration}{no_cheaper}{advice}")
    times = f"between {duration(least / speed)} and {duration(most / speed)}, under budget={budget!r}"
    sampling = f"Sampling to a relative error of {100 * (sampler.tolerance or 0):g}% takes {times}"
    advice = _advice(most / speed, "a smaller budget, a larger tolerance, or ")
    if problem.plan.spec.removal is None and problem.blackbox.tree_outline().is_sum.get(MARGIN.name):
        advice += ". For these trees, output='margin' would be exact and quick"
    return Choice("rowwise", sampler, budget, f"{enumeration}. {sampling}{advice}")


def _advice(seconds: float, settings: str) -> str:
    advice = f". To shorten it, give {settings}fewer rows in x or the background"
    return advice if seconds > _LONG_SECONDS else ""
