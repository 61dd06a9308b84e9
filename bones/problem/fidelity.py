"""How well a surrogate stands in for the black box."""

import torch
from torch import Tensor

from bones.games.coalitions import rate_coalitions
from bones.games.game import Game
from bones.runtime import stream

_MASKS = 8


def masked_divergence(game: Game, x: Tensor, probabilities: Tensor, seed: int) -> float:
    """The mean KL divergence of `game` under random masks from the whole instances' `probabilities` [n, C].

    It is what a surrogate minimises. Masks lose information, so even a perfect one stays above zero.
    """
    keep = rate_coalitions(stream(seed, "fidelity"), len(x), _MASKS, game.players).to(x.device)
    wanted, found = probabilities.double()[:, None], game(x, keep).clamp(min=1e-30)
    return (torch.xlogy(wanted, wanted) - wanted * found.log()).sum(2).mean().item()
