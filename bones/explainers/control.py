import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task

_JITTER = 1e-6


class Random(Explainer):
    """The control: equal shares of the total, nudged into a random order for the AUCs. Kendall sees ties."""

    family = "control"
    estimand = "proxy"
    uses_budget = False

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        total, players = task.game.total(x, target)[:, None], task.game.players
        noise = torch.from_numpy(rng.random((len(x), players))).to(x.device)
        nudges = _JITTER * total.abs().clamp(min=_JITTER) * (noise - noise.mean(1, keepdim=True))
        return Estimate((total + nudges) / players)
