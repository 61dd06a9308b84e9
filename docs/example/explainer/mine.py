from dataclasses import dataclass

import numpy as np
import torch

from bones import Estimate, Explainer, Task


@dataclass
class SampledContributions(Explainer):
    """Averages each player's marginal contribution to random coalitions of uniform size."""

    paired: bool = True

    def minimum_budget(self, players: int, components: int) -> int:
        return (4 if self.paired else 2) * players

    def explain(
        self, task: Task, x: torch.Tensor, target: torch.Tensor, rng: np.random.Generator
    ) -> Estimate:
        players = task.game.players
        draws = task.budget // self.minimum_budget(players, task.game.components)
        shape = (len(x), draws, players)
        keep = torch.from_numpy(rng.random((*shape, players)) < rng.random((*shape, 1))).to(x.device)
        if self.paired:
            keep = torch.cat([keep, ~keep], dim=1)
        player = torch.eye(players, dtype=torch.bool, device=x.device)
        joined = task.game.worth(x, (keep | player).flatten(1, 2), target)
        left = task.game.worth(x, (keep & ~player).flatten(1, 2), target)
        return Estimate((joined - left).view(len(x), -1, players).mean(1))
