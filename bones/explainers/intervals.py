"""The rules that make an estimate plus or minus 1.96 standard errors a 95% interval, for all samplers.

docs/errors.md explains them, and scripts/interval_coverage.py measures them.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from bones.games.game import Game
from bones.games.marginal.game import MarginalGame

NORMAL_95 = 1.959964
FEWEST_SAMPLES = 4  # For a fit, these are the pairs beyond those that determine it.

_SHARE_OF_VALUES, _SHARE_OF_OUTPUT = 1e-6, 1e-13


def student_factor(degrees: ArrayLike) -> NDArray[np.float64]:
    """How much wider Student's 95% interval is than the normal one, for these degrees of freedom."""
    from scipy.special import stdtrit  # SciPy is slow to import, and many jobs never get here.

    return np.asarray(stdtrit(degrees, 0.975) / NORMAL_95)


def error_of_mean(squares: Tensor, fourth_powers: Tensor, count: int, extra_samples: float) -> Tensor:
    """The standard errors [..., d] of a mean of `count` samples, from the sums of their deviations' powers.

    A player's samples are often all alike except for a few large ones, which a short run misses. So each
    player is credited with `extra_samples` that deviate as much as the large ones of all players do.
    """
    large = fourth_powers.sum(-1, keepdim=True) / squares.sum(-1, keepdim=True)
    variance = (squares + extra_samples * large.nan_to_num()) / (count * (count - 1))
    return variance.sqrt() * student_factor(count - 1).item()


def background_errors(values: Tensor, rows: Tensor, noise: Tensor | float = 0.0) -> Tensor | None:
    """The standard errors [..., d] that come from the background's being a sample.

    `values` [n, ..., d] are those on n random parts of the background, which hold `rows` [n] rows each.
    `noise` [..., d] is the mean variance with which they were estimated.
    """
    if (count := len(values)) < FEWEST_SAMPLES:
        return None
    rows_each = rows.double().mean().item()
    sizes = (rows.to(values) / rows_each).view(-1, *[1] * (values.ndim - 1))
    squares = sizes * (values - (sizes * values).mean(0)).square()
    # Chance may make the noise seem to explain all of the spread.
    spread = (squares.sum(0) - (count - 1) * noise).maximum(squares.sum(0) / count**0.5)
    return error_of_mean(spread, squares.square().sum(0), count, extra_samples=1 / rows_each)


def saw_no_variance(game: Game, values: Tensor, errors: Tensor) -> Tensor:
    """[B, d]: whether the standard errors of the `values` [B, d] are no more than rounding."""
    return errors <= _SHARE_OF_VALUES * values.abs().sum(1, keepdim=True) + _SHARE_OF_OUTPUT * _level(game)


def nonzero_errors(
    game: Game, values: Tensor, errors: Tensor, samples: int | Tensor, is_exact: Tensor
) -> Tensor:
    """The `errors` [B, d], which are 0 where the value `is_exact` [B, d] and nowhere else.

    A run of n `samples` that saw no variance has not shown that there is none. It gets the change that one
    sample in n would make by deviating as much as the norm of the instance's values. A game that looked
    constant has no such scale, and takes 1.
    """
    norm = values.norm(dim=1, keepdim=True)
    floor = norm.where(norm > _SHARE_OF_OUTPUT * _level(game), 1) / samples
    return errors.where(~saw_no_variance(game, values, errors), errors.maximum(floor)).where(~is_exact, 0)


def null_players(game: Game, x: Tensor) -> Tensor:
    """[B, d]: the players that are provably null, because their cells equal those of every background row."""
    if not isinstance(game, MarginalGame):
        return torch.zeros(len(x), game.players, dtype=torch.bool, device=x.device)
    rows = torch.arange(game.components, device=x.device)
    return ~(game.differing_players(x, rows[:1]) | game.differing_players(game.background[0], rows).any(0))


def _level(game: Game) -> float:
    """The size of the outputs, whose mean over the background is rounded even if they are all equal."""
    return game.empties.abs().max().item() if isinstance(game, MarginalGame) else 0
