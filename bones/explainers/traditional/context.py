"""The two usual methods for attributing an answer to its sources. Neither estimates Shapley values."""

import warnings
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.games.answer import AnswerGame
from bones.support.schema import Positive, Settings

_SUREST = -1e-12  # This log-probability keeps the logit of a certain answer finite.


class LeaveOneOut(Explainer):
    """Gives each player the value that the full coalition loses without it, from d + 1 coalitions."""

    estimand = "proxy"
    supported_indices = ("shapley", "banzhaf")
    uses_global_state = False

    def minimum_budget(self, players: int, components: int) -> int:
        return players + 1

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        return len(x) * (task.game.players + 1) * task.game.components

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        keep = ~torch.eye(task.game.players + 1, task.game.players, dtype=torch.bool, device=x.device)
        values = task.game.worth(x, keep.expand(len(x), -1, -1), target)
        return Estimate(values[:, -1:] - values[:, :-1])


@dataclass
class ContextCite(Explainer, Settings, section="explainer"):
    """Cohen-Wang et al. (2024): a Lasso on standardised masks that keep each player with probability 1/2.

    An answer's log-probability is fitted as its logit per token, and the slopes are scaled back to the whole
    logit. Any other game is fitted as it is. Without the penalty, the slopes converge to Banzhaf values.
    """

    alpha: Positive = 0.01

    estimand = "proxy"
    supported_indices = ("shapley", "banzhaf")

    def minimum_budget(self, players: int, components: int) -> int:
        return 2

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        masks = np.stack([each.random((task.budget, game.players)) < 0.5 for each in rng.spawn(len(x))])
        values, tokens = game.worth(x, torch.from_numpy(masks).to(x.device), target).cpu(), torch.ones(len(x))
        if isinstance(game, AnswerGame) and game.tokens.all():
            logs, tokens = values.clamp(max=_SUREST), game.tokens[x[:, 0].cpu()]
            values = logs - logs.expm1().neg().log()
        slopes = np.stack(list(map(self._slopes, masks, (values / tokens[:, None]).numpy())))
        return Estimate(torch.from_numpy(slopes) * tokens[:, None])

    def _slopes(self, masks: NDArray[np.bool_], values: NDArray[np.float64]) -> NDArray[np.float64]:
        from sklearn.exceptions import ConvergenceWarning  # scikit-learn is slow to import.
        from sklearn.linear_model import Lasso
        from sklearn.preprocessing import StandardScaler

        scaler = StandardScaler()
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            lasso = Lasso(self.alpha).fit(scaler.fit_transform(masks.astype(float)), values)
        return np.asarray(lasso.coef_ / scaler.scale_)
