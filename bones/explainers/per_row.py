"""Gives a sampler of whole coalitions its own coalitions for each background row."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.explainers.batches import checked_estimate
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.explainers.method import checked_explainer
from bones.explainers.refitted import Refitted
from bones.explainers.weights import task_for
from bones.games.marginal.game import MarginalGame
from bones.support.checkpoints import named_under, tensors_under
from bones.support.discovery import PER_ROW
from bones.support.errors import BonesError
from bones.support.schema import Flag, check_value


def per_row(sampler: Explainer) -> Explainer:
    """Returns an explainer that runs a sampler on each background row's own game, and averages the values.

    Each row gets the whole budget of coalitions, so the model rows are the same as without it. The rows'
    sampling errors are independent, and largely cancel. A sampler's bias does not cancel, so the result has
    no standard errors. A built-in explainer takes the setting `per_row=True` instead.

    Args:
        sampler: An explainer that takes a budget. Each background row gets a copy of it to fit.

    Raises:
        BonesError: If the explainer takes no budget.

    Examples:
        >>> import bones
        >>> from bones.builtin import Permutation
        >>> rows, background = [[3, 2]], [[0, 0], [1, 1]]
        >>> bones.explain(lambda x: x.prod(1), rows, background, bones.per_row(Permutation())).values
            x0   x1
        0  3.0  2.5
    """
    if not checked_explainer("The sampler", sampler).uses_budget:
        raise BonesError(f"per_row applies to samplers, and {type(sampler).__name__} takes no budget.")
    return PerRow(sampler)


class PerRow(CoalitionSampler):
    """The explainer that `per_row` returns."""

    supports_weights = True

    def __init__(self, sampler: Explainer) -> None:
        self.sampler = sampler
        self.background_rows = sampler.background_rows if isinstance(sampler, CoalitionSampler) else None
        for name in (
            "family",
            "estimand",
            "supported_indices",
            "enumerates",
            "is_pretrained",
            "uses_global_state",
            "check_settings",
        ):
            setattr(self, name, getattr(sampler, name))
        self.method_version = sampler.method_version
        self._fitted: list[Explainer] = []

    def minimum_budget(self, players: int, components: int) -> int:
        return self.sampler.minimum_budget(players, 1)

    def validate(self, workload: Workload) -> None:
        self.sampler.validate(replace(workload, components=1))

    def unsupported(self, task: Task) -> str | None:
        return self.sampler.unsupported(self._task_of(task, 0))

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        self._fitted = [deepcopy(self.sampler) for _ in range(task.game.components)]
        for row, (sampler, stream) in enumerate(zip(self._fitted, _streams(task, rng), strict=True)):
            sampler.fit(self._task_of(task, row), stream)

    def trained_state(self) -> dict[str, Tensor]:
        states = (named_under(str(row), sampler.trained_state()) for row, sampler in enumerate(self._fitted))
        return {name: tensor for state in states for name, tensor in state.items()}

    def restore_state(self, task: Task, state: Mapping[str, Tensor]) -> None:
        self._fitted = [deepcopy(self.sampler) for _ in range(task.game.components)]
        for row, sampler in enumerate(self._fitted):
            sampler.restore_state(self._task_of(task, row), tensors_under(state, str(row)))

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        return self._fitted[0].instances_at_once(self._task_of(task, 0), rows_each / task.game.components)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate | Tensor:
        game = task.game
        if game.components == 1:
            return self._fitted[0].explain(task, x, target, rng)
        equal = [1 / game.components] * game.components
        weights = equal if game.component_weights is None else game.component_weights.tolist()
        values = torch.zeros(len(x), len(task.terms), dtype=torch.float64)
        for row, (sampler, stream) in enumerate(zip(self._fitted, _streams(task, rng), strict=True)):
            found = sampler.explain(self._task_of(task, row), x.clone(), target.clone(), stream)
            values += weights[row] * checked_estimate(found, task, len(x), sampler).values
        return values

    def _task_of(self, task: Task, row: int) -> Task:
        """Returns the task of one component, which charges the same meter."""
        if task.game.components > 1:
            game = task.game.with_components(torch.tensor([row], device=task.device))
            task = replace(task, game=game, spare_rows=0)
            if isinstance(game, MarginalGame):
                task = replace(task, background=game.background, background_weights=None)
        return task_for(self.sampler, task)


def _streams(task: Task, rng: np.random.Generator) -> list[np.random.Generator]:
    """A game with one component keeps the stream, so that its values are the sampler's own."""
    return rng.spawn(task.game.components) if task.game.components > 1 else [rng]


def per_row_if(asked: object, explainer: Explainer) -> Explainer:
    """Returns the explainer, run on each background row if the setting's value `asked` is true."""
    check_value(f"explainer.{PER_ROW}", asked, Flag)
    return per_row(explainer) if asked else explainer


def unwrapped(explainer: Explainer) -> Explainer:
    """Returns the explainer whose code identifies a method."""
    return unwrapped(explainer.sampler) if isinstance(explainer, PerRow | Refitted) else explainer
