"""Shapley values as a weighted least-squares fit to paired coalitions."""

from abc import abstractmethod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.explainers.intervals import FEWEST_SAMPLES, nonzero_errors, student_factor
from bones.games.coalitions import odd_part, with_complements
from bones.games.strata import Pairs, draw_pairs

_HIGHEST_LEVERAGE = 1 - 1e-6


class PairedRegression(CoalitionSampler):
    """Draws distinct pairs, evaluates them and solves. Methods differ in how sizes share the budget."""

    enumerates = True

    @abstractmethod
    def share(self, sizes: NDArray[np.int64], players: int) -> NDArray[np.float64]:
        """Each size's part of the budget, up to a factor."""

    def minimum_budget(self, players: int, components: int) -> int:
        return 2 * players

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        total = game.total(x, target)
        if game.players == 1:
            return Estimate(total[:, None], 0 * total[:, None])
        pairs = draw_pairs(rng.spawn(len(x)), game.players, (task.budget - 2) // 2, self.share, x.device)
        odd = odd_part(game.worth(x, with_complements(pairs.keep), target))
        if type(self).solve is not PairedRegression.solve:  # Our standard errors are not another solver's.
            return Estimate(self.solve(pairs, odd, total))
        fit = PairedFit(pairs, odd, total)
        errors, count = fit.standard_errors(), odd.shape[1]
        if errors is not None:
            is_exact = torch.full_like(errors, count == 2 ** (game.players - 1) - 1, dtype=torch.bool)
            errors = nonzero_errors(game, fit.values, errors, count, is_exact)
        return Estimate(fit.values, errors)

    def solve(self, pairs: Pairs, odd: Tensor, total: Tensor) -> Tensor:
        """The values [B, d] alone. A subclass may put its own solver here."""
        return PairedFit(pairs, odd, total).values


class PairedFit:
    """The `values` phi [B, d] that sum to `total` [B] and best fit u.phi / 2 to `odd` [B, n], for signs u.

    Writing phi as total / d plus a vector that sums to zero removes the constraint. Directions that
    the sample leaves undetermined stay at zero.
    """

    def __init__(self, pairs: Pairs, odd: Tensor, total: Tensor) -> None:
        members = pairs.keep.double()
        share = members.mean(2)
        self._pairs, self._design = pairs, members - share[..., None]
        self._observed = odd - (share - 0.5) * total[:, None]
        weighted = (self._design * pairs.weight[..., None]).mT
        normal = weighted @ self._design
        inverse = torch.linalg.pinv(normal, rtol=1e-10, hermitian=True)
        self._influence, self._determined = inverse @ weighted, (inverse * normal).sum(2)
        self._shifts = (inverse @ (weighted @ self._observed[..., None]))[..., 0]
        self.values = self._shifts + total[:, None] / members.shape[2]

    def standard_errors(self) -> Tensor | None:
        """[B, d], by the jackknife over the pairs that were left to chance. Too few pairs give none."""
        _, count, players = self._design.shape
        if count == 2 ** (players - 1) - 1:
            return torch.zeros_like(self.values)
        if (spare := count - (players - 1)) < FEWEST_SAMPLES:
            return None
        residuals = self._observed - (self._design @ self._shifts[..., None])[..., 0]
        leverages = (self._design * self._influence.mT).sum(2)
        is_checked = leverages < _HIGHEST_LEVERAGE
        left_out = torch.where(is_checked, residuals / (1 - leverages), 0).square()
        # The fit passes through a pair that alone settles a direction, so it gets the others' mean error.
        left_out = left_out.where(is_checked, (left_out.sum(1) / is_checked.sum(1))[:, None])
        parts = self._influence.square() * (left_out * self._pairs.unsampled)[:, None]
        sampling = parts.sum(2)
        # A variance that rests on a few pairs has few degrees of freedom, as in Satterthwaite's formula.
        degrees = (2 * sampling.square() / parts.square().sum(2)).nan_to_num(spare).clamp(2, spare)
        # A direction that is undetermined is expected to be as large as the others.
        undetermined = 1 - 1 / players - self._determined
        guessed = undetermined.where(undetermined > 1e-6, 0) * self._shifts.square().mean(1, keepdim=True)
        return (sampling + guessed).sqrt() * sampling.new_tensor(student_factor(degrees.numpy(force=True)))
