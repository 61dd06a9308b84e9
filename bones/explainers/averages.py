"""Computes a mean and its standard error from samples that arrive in blocks."""

from collections.abc import Iterable, Iterator
from itertools import chain

import torch
from torch import Tensor

from bones.explainers.base import Estimate
from bones.explainers.intervals import FEWEST_SAMPLES, error_of_mean, nonzero_errors
from bones.games.game import Game

_CELLS_PER_BLOCK = 2**21
_FEW_PLAYERS = 4  # With few players, large deviations are rarely observed, so intervals are widened.


def block_sizes(samples: int, cells_each: int) -> Iterator[int]:
    """Splits `samples` into blocks whose memory does not grow with the budget."""
    size = max(1, _CELLS_PER_BLOCK // cells_each)
    return (min(size, samples - start) for start in range(0, samples, size))


def average(blocks: Iterable[Tensor], game: Game, is_exact: Tensor) -> Estimate:
    """Returns the mean of independent samples of the Shapley values, which arrive in blocks [B, n, d].

    `is_exact` [B, d] marks the values that every sample gets exactly. The estimate has no standard errors if
    there are too few samples.
    """
    blocks = iter(blocks)
    first = next(blocks)
    # Subtracting the first sample avoids cancellation in the variance.
    origin, count, sums = first[:, :1], 0, first.new_zeros(4, *first[:, 0].shape, dtype=torch.float64)
    for block in chain([first], blocks):
        deviations = (block - origin).double()
        count += block.shape[1]
        squared = deviations.square()
        sums += torch.stack([each.sum(1) for each in (deviations, squared, squared * deviations, squared**2)])
    shift = sums[0] / count
    mean = origin[:, 0] + shift
    if count < FEWEST_SAMPLES:
        return Estimate(mean, torch.zeros_like(mean) if is_exact.all() else None)
    squares = sums[1] - shift * sums[0]
    fourth_powers = sums[3] - 4 * shift * sums[2] + 6 * shift**2 * sums[1] - 3 * shift**3 * sums[0]
    extra_samples = 1 + _FEW_PLAYERS / game.players
    errors = error_of_mean(squares.clamp(min=0), fourth_powers.clamp(min=0), count, extra_samples)
    return Estimate(mean, nonzero_errors(game, mean, errors, count, is_exact))
