"""Odd GP with cautious standard errors, which the library's `"auto"` runs on slow games."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.intervals import nonzero_errors
from bones.explainers.traditional.kernelshap import PairedFit
from bones.explainers.traditional.odd_gp.explainer import Observed, OddGP, observed_pairs
from bones.games.coalitions import weighted_by_size, with_complements

_FEWEST_PAIRS_PER_PLAYER = 2  # With fewer, the regression has too few residuals to estimate errors.


class OddGPWithErrors(OddGP):
    """Reports the errors of a regression on the same pairs. The budget must not cover every coalition."""

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        observed = list(self.observe(task, x, target, rng))
        values = torch.stack([self._estimate(task, each) for each in observed])
        errors = torch.stack([regression_errors(each.signs, each.odd) for each in observed])
        is_exact = torch.zeros_like(values, dtype=torch.bool)
        return Estimate(values, nonzero_errors(task.game, values, errors, task.budget, is_exact))


class OnGivenPairs(OddGPWithErrors):
    """Evaluates the coalitions `keep` [n, d] and their complements, which include the full coalition."""

    def __init__(self, keep: Tensor) -> None:
        super().__init__()
        self._keep = keep[(~keep.all(1)).argsort(stable=True)]

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        if len(self._keep) >= _FEWEST_PAIRS_PER_PLAYER * task.game.players:
            return super().explain(task, x, target, rng)
        return OddGP.explain(self, task, x, target, rng)

    def observe(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Iterator[Observed]:
        values = task.game.worth(x, with_complements(self._keep.expand(len(x), -1, -1)), target)
        return (observed_pairs(self._keep.double() * 2 - 1, each.view(2, -1)) for each in values)


def regression_errors(signs: Tensor, odd: Tensor) -> Tensor:
    """Returns the errors [d] of a plain regression on Odd GP's pairs, which is usually the less accurate.

    The process's own residuals and posterior variance covered under half of the values of voting games, and
    so did a jackknife.
    """
    errors = PairedFit(weighted_by_size(signs[1:] > 0), odd[None, 1:], 2 * odd[:1]).standard_errors()
    assert errors is not None
    return errors[0]
