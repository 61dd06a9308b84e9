import numpy as np
import torch
from torch import Tensor

from bones.explainers.averages import average, block_sizes
from bones.explainers.base import Estimate, Task
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.games.coalitions import odd_part, shapley_kernel_coalitions, uniforms, with_complements


class UnbiasedKernelSHAP(CoalitionSampler):
    """Covert and Lee (2021): KernelSHAP's regression with the exact second-moment matrix, not a sampled one.

    The estimate is then a mean over independent pairs: phi = D / d + H (v(S) - v(not S)) (z - s / d), with H
    = 1 + 1/2 + ... + 1/(d - 1).
    """

    def minimum_budget(self, players: int, components: int) -> int:
        return 4

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game, players, streams = task.game, task.game.players, rng.spawn(len(x))
        total = game.total(x, target)
        if players == 1:
            return Estimate(total[:, None], torch.zeros_like(total[:, None]))
        harmonic = sum(1 / size for size in range(1, players))

        def terms(pairs: int) -> Tensor:
            keep = shapley_kernel_coalitions(uniforms(streams, pairs, players + 1)).to(x.device)
            odd = odd_part(game.worth(x, with_complements(keep), target))
            centred = keep.double() - keep.double().mean(2, keepdim=True)
            return total[:, None, None] / players + 2 * harmonic * odd[..., None] * centred

        is_exact = torch.full((len(x), players), players == 2, device=x.device)  # Two players have one pair.
        return average(map(terms, block_sizes((task.budget - 2) // 2, len(x) * players)), game, is_exact)
