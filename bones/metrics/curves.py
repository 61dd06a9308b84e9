"""What becomes of the target's probability as players go in or out, the highest attribution first."""

import math
from typing import ClassVar

import torch
from torch import Tensor

from bones.explainers.base import Estimate
from bones.metrics.base import Metric
from bones.problem.problem import Problem
from bones.support.runtime import stream

_MOST_STEPS = 32


def player_counts(players: int) -> Tensor:
    """Where a curve is measured: at every count, or else most densely at the ends, where curves bend."""
    if players <= _MOST_STEPS:
        return torch.arange(players + 1)
    angles = torch.linspace(0, math.pi, _MOST_STEPS + 1, dtype=torch.float64)
    return (players * (1 - angles.cos()) / 2).round().long().unique()


def fractions(players: int) -> Tensor:
    """The `player_counts` as shares of all players: [K]."""
    return player_counts(players).double() / players


class CurveArea(Metric):
    """The area under a curve from 0 to 1, by the trapezoid rule."""

    needs, decimals = (), 3
    adds_players: ClassVar[bool]

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        return self.area(self.curve(estimate.values, problem), problem.game.players)

    def curve(self, values: Tensor, problem: Problem) -> Tensor:
        """Attributions [B, d] -> the probability at each of the `fractions`: [B, K]."""
        moved = _ranks(values, problem.seed)[:, None] < player_counts(values.shape[1])[:, None]
        keep = moved if self.adds_players else ~moved
        return problem.curve_game.worth(problem.x, keep.to(problem.x.device), problem.target).cpu()

    @staticmethod
    def area(curve: Tensor, players: int) -> Tensor:
        """Curves [B, K] -> the area under each: [B]."""
        return torch.trapezoid(curve, fractions(players))


class InclusionAUC(CurveArea):
    """From no player to all."""

    heading, short_heading, best, precedence = "inclusion AUC", "incl. AUC", "high", 4
    adds_players = True


class ExclusionAUC(CurveArea):
    """From all players to none."""

    heading, short_heading, precedence = "exclusion AUC", "excl. AUC", 3
    adds_players = False


def _ranks(values: Tensor, seed: int) -> Tensor:
    """Ties fall in a random order that belongs to the problem: position would favour some images' layout."""
    shuffle = torch.from_numpy(stream(seed, "ties").random(tuple(values.shape)).argsort())
    order = values.gather(1, shuffle).argsort(dim=1, descending=True, stable=True)
    return shuffle.gather(1, order).argsort(dim=1)
