"""Inclusion and exclusion curves: the prediction as players are added or removed, the highest first."""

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
    """Returns the counts [K] of a curve's points: all, or more densely at the ends, where it bends."""
    if players <= _MOST_STEPS:
        return torch.arange(players + 1)
    angles = torch.linspace(0, math.pi, _MOST_STEPS + 1, dtype=torch.float64)
    return (players * (1 - angles.cos()) / 2).round().long().unique()


def fractions(players: int) -> Tensor:
    """Returns the `player_counts` as fractions [K] of all players."""
    return player_counts(players).double() / players


class CurveArea(Metric):
    """The area under a curve from 0 to 1, by the trapezoid rule."""

    needs, decimals = (), 3
    adds_players: ClassVar[bool]

    def score(self, estimate: Estimate, problem: Problem) -> Tensor:
        return self.area(self.curve(estimate.values, problem), problem.game.players)

    def curve(self, values: Tensor, problem: Problem) -> Tensor:
        """Maps attributions [B, d] to the prediction [B, K] at each of the `fractions`."""
        moved = player_ranks(values, problem.seed)[:, None] < player_counts(values.shape[1])[:, None]
        keep = moved if self.adds_players else ~moved
        return problem.curve_game.worth(problem.x, keep.to(problem.x.device), problem.target).cpu()

    @staticmethod
    def area(curve: Tensor, players: int) -> Tensor:
        """Returns the area [B] under each of the curves [B, K]."""
        return torch.trapezoid(curve, fractions(players))


class InclusionAUC(CurveArea):
    """The area under the curve as players are added to the empty coalition."""

    heading, short_heading, best, precedence = "inclusion AUC", "incl. AUC", "high", 4
    meaning = "mean output as the top players are added"
    adds_players = True


class ExclusionAUC(CurveArea):
    """The area under the curve as players are removed from the full coalition."""

    heading, short_heading, precedence = "exclusion AUC", "excl. AUC", 3
    meaning = "mean output as the top players are removed"
    adds_players = False


def player_ranks(values: Tensor, seed: int) -> Tensor:
    """Ranks the players [B, d] from 0. The seed breaks ties, since position would favour some images."""
    shuffle = torch.from_numpy(stream(seed, "ties").random(tuple(values.shape)).argsort())
    order = values.gather(1, shuffle).argsort(dim=1, descending=True, stable=True)
    return shuffle.gather(1, order).argsort(dim=1)
