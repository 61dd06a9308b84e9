"""Estimates how far conditional values may be off because their distribution was fitted to a sample."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Task
from bones.explainers.batches import explain_in_batches
from bones.explainers.intervals import student_factor
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import fewest_pairs, too_wide
from bones.games.game import Game
from bones.games.index import Index
from bones.models.model import Model
from bones.support.runtime import stream


class _HalfDifference(Game):
    """Half the difference between two games. Their components share random numbers, so most noise cancels."""

    def __init__(self, first: Game, second: Game) -> None:
        super().__init__(first.named_players, first.classes, first.components, first.chunk_rows)
        self._first, self._second = first, second

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return (self._first(x, keep) - self._second(x, keep)) / 2

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        return (self._first.component(x, keep, index) - self._second.component(x, keep, index)) / 2


@torch.no_grad()
def fit_errors(
    halves: Sequence[Game], model: Model, index: Index, x: Tensor, target: Tensor, seed: int
) -> Tensor | None:
    """Returns standard errors [n, terms], or None if `rowwise` cannot sample that many terms.

    Each two neighbours among the games `halves` were fitted to complementary halves of the rows. Half the
    difference of their values varies as much as the values of the whole fit do.
    """
    if too_wide(index, players := halves[0].players):
        return None
    budget, variances = 2 * int(fewest_pairs(np.array(players), index)) + 2, []
    for first, second in zip(halves[::2], halves[1::2], strict=True):
        task = Task(_HalfDifference(first, second), model, x[:1], x[:0], budget, index=index)
        explainer, rng = RowWise(), stream(seed, "fit errors")
        explainer.fit(task, rng)
        size = explainer.instances_at_once(task, task.row_budget)
        variances.append(explain_in_batches(explainer, task, x, target, rng, size)[0].values.square())
    return torch.stack(variances).mean(0).sqrt() * student_factor(len(variances)).item()
