import numpy as np
import torch
from torch import Tensor

from bones.explainers.averages import average, block_sizes
from bones.explainers.base import Estimate, Task
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.explainers.intervals import null_players
from bones.games.coalitions import inner_prefixes, odd_part, uniforms, with_complements


class Permutation(CoalitionSampler):
    """Permutation sampling (Castro et al., 2009), where each permutation is paired with its reverse."""

    def minimum_budget(self, players: int, components: int) -> int:
        return 2 * players

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game, players, streams = task.game, task.game.players, rng.spawn(len(x))
        total = game.total(x, target)
        if players == 1:
            return Estimate(total[:, None], torch.zeros_like(total[:, None]))

        def contributions(orders: int) -> Tensor:
            # The reverse order's prefixes are this one's complements, so the mean of the two walks is a
            # single walk through the game's odd part.
            positions = torch.from_numpy(uniforms(streams, orders, players).argsort()).to(x.device)
            keep = with_complements(inner_prefixes(positions).flatten(1, 2))
            inner = odd_part(game.worth(x, keep, target)).view(len(x), orders, players - 1)
            end = (total / 2)[:, None, None].expand(-1, orders, 1)
            return inner.diff(prepend=-end, append=end).gather(2, positions)

        orders = (task.budget - 2) // (2 * (players - 1))
        is_exact = null_players(game, x) | (players == 2)  # Two players have one order and its reverse.
        return average(map(contributions, block_sizes(orders, len(x) * players**2)), game, is_exact)
