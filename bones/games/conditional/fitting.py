"""Fits a distribution of the asked kind to training rows, or picks the kind by MSEv on held-out rows."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from bones.games.conditional.distribution import Distribution
from bones.games.conditional.forest import TREES, SequentialForest
from bones.games.conditional.game import DrawsGame
from bones.games.conditional.gaussian import Copula, Gaussian
from bones.games.players import Players
from bones.models.model import Model
from bones.support.errors import BonesError, first_few

_FEWEST_ROWS, _ROWS_PER_COLUMN, MOST_COLUMNS = 40, 3, 200
_FOLDS, _MOST_HELD_OUT, _COALITIONS, _TRIAL_DRAWS = 3, 400, 12, 48
_CLEAR_LEAD = 2.0  # In standard errors.
_MOST_EXCESS = 0.1  # One huge error inflates the standard error too, so a share of the lowest MSEv caps it.
_HALVINGS, _FEW_VALUES = 4, 12
_TRIAL_TREES, _HALF_TREES = 2, 1


@dataclass(frozen=True)
class TrainingRows:
    """Rows [n, D] on the CPU, with their columns' `names`.

    `is_category` [D] marks the columns without an order, and `is_coded` [D] any others that a normal
    distribution cannot describe.
    """

    x: Tensor
    names: Sequence[str]
    is_category: Tensor
    is_coded: Tensor

    @cached_property
    def unfit_columns(self) -> list[str]:
        """The columns that only a forest can take."""
        is_unfit = self.is_category | self.is_coded | ~self.x.isfinite().all(0)
        return [name for name, unfit in zip(self.names, is_unfit.tolist(), strict=True) if unfit]

    def fault(self, kind: str) -> str | None:
        """Returns why a distribution of that kind cannot be fitted, or None."""
        count, width = self.x.shape
        if width > MOST_COLUMNS:
            return f"it takes at most {MOST_COLUMNS} columns, and there are {width:,}"
        if count < (needed := max(_FEWEST_ROWS, _ROWS_PER_COLUMN * width)):
            return f"it needs {needed} rows or more to fit {width} column(s), and there are only {count}"
        if kind in ("gaussian", "copula") and (unfit := self.unfit_columns):
            columns = first_few(list(map(repr, unfit)), 5)
            return f"{kind} takes only complete columns of numbers, unlike {columns}. Use forest or auto"
        return None

    def require_fit(self, kind: str) -> None:
        """Raises an error if a distribution of that kind cannot be fitted."""
        if fault := self.fault(kind):
            raise BonesError(f"Conditional removal cannot be used: {fault}.")

    def fitted(
        self, kind: str, draws: int, seed: int, rows: Tensor | slice = slice(None), trees: int = TREES
    ) -> Distribution:
        """Fits some of the `rows`. Fits with the same `seed` share the random numbers behind their draws."""
        x, rng = self.x[rows], np.random.default_rng(seed)
        if kind == "forest":
            return SequentialForest.fitted(x, self.is_category, draws, rng, trees)
        return (Gaussian if kind == "gaussian" else Copula).fitted(x, draws, rng)

    def halves(self, kind: str, draws: int, seed: int) -> list[Distribution]:
        """Returns several pairs of fits, each on two halves of the rows, as a flat list."""
        rng = np.random.default_rng([seed, 1])
        orders = (torch.from_numpy(rng.permutation(len(self.x))) for _ in range(_HALVINGS))
        return [
            self.fitted(kind, draws, seed, half, _HALF_TREES)
            for order in orders
            for half in order.tensor_split(2)
        ]

    def best_kind(self, model: Model, players: Players, device: torch.device, seed: int) -> tuple[str, str]:
        """Returns the first suitable kind whose MSEv is not clearly above the lowest, and the reason.

        MSEv is the mean of (f(x) - v(S))^2 over held-out rows and coalitions. Exact values minimise it.
        """
        if self.unfit_columns:
            return "forest", f"only it takes columns such as {self.unfit_columns[0]!r}"
        # A normal distribution would put cells between a few values, as of a one-hot column.
        has_codes = any(1 < len(column.unique()) <= _FEW_VALUES for column in self.x.T)
        errors = {}
        for kind in ("forest", "copula") if has_codes else ("gaussian", "copula", "forest"):
            # The model may refuse the rows of a simpler kind, such as those with a negative age.
            with nullcontext() if kind == "forest" else suppress(BonesError):
                errors[kind] = self._held_out_errors(kind, model, players, device, seed)
        lowest = min(errors.values(), key=lambda each: each.mean().item())

        def is_close(kind: str) -> bool:
            gaps = errors[kind] - lowest
            by_chance = _CLEAR_LEAD * gaps.std() / len(gaps) ** 0.5
            return bool(gaps.mean() <= by_chance.clamp(1e-9 * lowest.mean(), _MOST_EXCESS * lowest.mean()))

        listed = ", ".join(f"{kind} {each.mean():.4g}" for kind, each in errors.items())
        return next(filter(is_close, errors)), f"it is the first whose MSEv is not clearly worse ({listed})"

    @torch.no_grad()
    def _held_out_errors(
        self, kind: str, model: Model, players: Players, device: torch.device, seed: int
    ) -> Tensor:
        """Returns each held-out row's MSEv [m]. Every kind gets the same rows and coalitions."""
        rng, errors = np.random.default_rng([seed, 2]), []
        order = torch.from_numpy(rng.permutation(len(self.x)))
        fold = torch.arange(len(order)) % _FOLDS
        for each in range(_FOLDS):
            fit = self.fitted(kind, _TRIAL_DRAWS, seed, order[fold != each], _TRIAL_TREES)
            x = self.x[order[fold == each][:_MOST_HELD_OUT]].to(device)
            shares = rng.random((len(x), _COALITIONS, 1))  # Shapley values weigh all sizes equally.
            keep = torch.from_numpy(rng.random((len(x), _COALITIONS, len(players))) < shares).to(device)
            game = DrawsGame(model, fit, _TRIAL_DRAWS, players, device)
            errors.append((game(x, keep) - game.ends(x)[1][:, None]).square().sum(2).mean(1).cpu())
        return torch.cat(errors)
