import math

import numpy as np
import torch
from torch import Tensor

from bones.explainers.averages import average, block_sizes
from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.intervals import null_players
from bones.games.coalitions import Streams, uniforms
from bones.games.game import Game


class MonteCarlo(Explainer):
    """Štrumbelj and Kononenko (2014): each sample is one marginal contribution in a random permutation.

    A sample is evaluated against a single background row, so it costs two model rows. The method takes as
    many samples as `task.row_budget` allows.
    """

    def minimum_budget(self, players: int, components: int) -> int:
        return math.ceil(2 * players / components)

    def minimum_rows(self, players: int, components: int) -> int:
        return 2 * players

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game, streams = task.game, rng.spawn(len(x))
        samples = task.row_budget // (2 * game.players)
        sizes = block_sizes(samples, len(x) * game.players**2)
        blocks = (_contributions(game, x, target, streams, size) for size in sizes)
        return average(blocks, game, null_players(game, x) | (game.players == game.components == 1))


def _contributions(game: Game, x: Tensor, target: Tensor, streams: Streams, samples: int) -> Tensor:
    """Returns marginal contributions [B, samples, d], each with its own permutation and background row."""
    players = game.players
    noise = torch.from_numpy(uniforms(streams, samples, players, players + 1)).to(x.device)
    arrivals, index = noise[..., 1:], (noise[..., 0] * game.components).long().flatten(1)
    own_arrival = arrivals.diagonal(dim1=2, dim2=3)[..., None]
    joined = game.component_worth(x, (arrivals <= own_arrival).flatten(1, 2), index, target)
    before = game.component_worth(x, (arrivals < own_arrival).flatten(1, 2), index, target)
    return (joined - before).view(len(x), samples, players)
