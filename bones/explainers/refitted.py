"""Lets a sampler play a conditional game that it fits itself, in place of the problem's."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.explainers.batches import checked_estimate
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.explainers.traditional.exact import Exact
from bones.explainers.traditional.shapiq_imputers import IMPUTERS, ImputerGame
from bones.games.conditional.fitting import TrainingRows
from bones.games.conditional.game import DrawsGame
from bones.games.game import Game
from bones.models.meter import Meter
from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.schema import check_value

Kind = Literal[
    "auto", "gaussian", "copula", "forest", "shapiq_gaussian", "shapiq_copula", "shapiq_generative"
]


class Refitted(CoalitionSampler):
    """Fits a distribution of that `kind` to the training rows, and runs the `sampler` on its game.

    The sampler's standard errors would omit the error of the fit, so the result has none.
    """

    estimand = "proxy"

    def __init__(self, sampler: Explainer, kind: Any) -> None:
        check_value("explainer.conditional", kind, Kind)
        is_trained = sampler.family == "neural" and not sampler.is_pretrained
        if is_trained or not (sampler.uses_budget or type(sampler) is Exact):
            name = type(sampler).__name__
            raise BonesError(f"explainer.conditional applies to samplers and to exact, and not to {name}.")
        self.sampler, self.kind, self.method_version = sampler, kind, sampler.method_version
        self.background_rows = sampler.background_rows if isinstance(sampler, CoalitionSampler) else None
        for name in ("family", "supported_indices", "uses_budget", "enumerates", "is_pretrained"):
            setattr(self, name, getattr(sampler, name))

    def minimum_rows(self, players: int, components: int) -> int:
        return self.sampler.minimum_rows(players, components)

    def validate(self, workload: Workload) -> None:
        self.sampler.validate(workload)

    def unsupported(self, task: Task) -> str | None:
        train = task.train
        if not (isinstance(train, Tensor) and train.ndim == 2 and train.is_floating_point() and len(train)):
            return "explainer.conditional needs a table's training rows"
        if self.kind in IMPUTERS and (task.game.classes > 1 or len(task.players) < train.shape[1]):
            return "shapiq's imputers take one output, and no groups"
        return _rows_of(task).fault(self.kind.removeprefix("shapiq_")) or self.sampler.unsupported(task)

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        # A game counts the rows of its coalitions itself, so its model has another meter.
        model, rows = replace(task.blackbox, meter=Meter()), _rows_of(task)
        kind, draws, seed = self.kind, task.game.components, int(rng.integers(2**31))
        if kind == "auto":
            kind, reason = rows.best_kind(model, task.players, task.device, seed)
            say(f"  The explainer's distribution is {kind}: {reason}.")
        self._game: Game
        if kind in IMPUTERS:
            self._game = ImputerGame(kind, model, rows.x, draws, seed, task.device)
        else:
            self._game = DrawsGame(model, rows.fitted(kind, draws, seed), draws, task.players, task.device)
        task.game.meter.charge(model.meter.rows)
        self.sampler.fit(self._own(task), rng)

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        return self.sampler.expected_rows(self._own(task), x)

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        return self.sampler.instances_at_once(self._own(task), rows_each)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        found = self.sampler.explain(self._own(task), x, target, rng)
        return Estimate(checked_estimate(found, task, len(x), self.sampler).values)

    def _own(self, task: Task) -> Task:
        return replace(task, game=self._game.metered(task.game.meter))


def _rows_of(task: Task) -> TrainingRows:
    x = task.train[:].cpu()
    is_category = torch.isin(torch.arange(x.shape[1]), torch.tensor(task.categorical))
    names = (
        task.players.names
        if len(task.players) == x.shape[1]
        else [f"column {each + 1}" for each in range(x.shape[1])]
    )
    return TrainingRows(x, names, is_category, is_category)
