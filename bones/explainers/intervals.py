"""Standard errors for which an estimate plus or minus 1.96 of them is a 95% interval.

All samplers share these rules. docs/errors.md explains them, and scripts/interval_coverage.py measures their
coverage.
"""

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from bones.games.game import Game
from bones.games.imputed import ImputedGame
from bones.games.marginal.game import MarginalGame

NORMAL_95 = 1.959964
FEWEST_SAMPLES = 4  # For a regression, this counts the residual degrees of freedom.

_SHARE_OF_VALUES, _SHARE_OF_OUTPUT = 1e-6, 1e-13


def student_factor(degrees: ArrayLike) -> NDArray[np.float64]:
    """Returns the ratio of Student's 95% interval to the normal one, for these degrees of freedom."""
    from scipy.special import stdtrit  # SciPy is slow to import, and many jobs do not need it.

    return np.asarray(stdtrit(degrees, 0.975) / NORMAL_95)


def error_of_mean(squares: Tensor, fourth_powers: Tensor, count: int, extra_samples: float) -> Tensor:
    """Returns the standard errors [..., d] of a mean of `count` samples.

    `squares` and `fourth_powers` [..., d] are sums of powers of the deviations. A player's samples are often
    equal except for a few large ones, which a short run misses. Each player is therefore given
    `extra_samples` pseudo-samples that deviate as much as the large samples of all players.
    """
    large = fourth_powers.sum(-1, keepdim=True) / squares.sum(-1, keepdim=True)
    variance = (squares + extra_samples * large.nan_to_num()) / (count * (count - 1))
    return variance.sqrt() * student_factor(count - 1).item()


def background_errors(values: Tensor, rows: Tensor, noise: Tensor | float = 0.0) -> Tensor | None:
    """Returns the standard errors [..., d] that are due to sampling the background.

    `values` [n, ..., d] are the Shapley values on n random subsets of the background, which have `rows` [n]
    rows each. `noise` [..., d] is the mean variance of their estimates.
    """
    if (count := len(values)) < FEWEST_SAMPLES:
        return None
    rows_each = rows.double().mean().item()
    sizes = (rows.to(values) / rows_each).view(-1, *[1] * (values.ndim - 1))
    squares = sizes * (values - (sizes * values).mean(0)).square()
    # The lower bound applies when, by chance, the noise appears to explain all of the variance.
    spread = (squares.sum(0) - (count - 1) * noise).maximum(squares.sum(0) / count**0.5)
    return error_of_mean(spread, squares.square().sum(0), count, extra_samples=1 / rows_each)


def saw_no_variance(game: Game, values: Tensor, errors: Tensor) -> Tensor:
    """Returns a mask [B, d] of the `values` [B, d] whose standard errors are only rounding error."""
    return errors <= _SHARE_OF_VALUES * values.abs().sum(1, keepdim=True) + _SHARE_OF_OUTPUT * _output_scale(
        game
    )


def nonzero_errors(
    game: Game, values: Tensor, errors: Tensor, samples: int | Tensor, is_exact: Tensor
) -> Tensor:
    """Returns the `errors` [B, d], adjusted to be 0 if and only if the value `is_exact` [B, d].

    A run of n `samples` that observed no variance has not shown that there is none. Its error is the change
    that one sample in n would cause by deviating as much as the norm of the instance's values. A game that
    appeared constant has no such scale, so the norm is taken as 1.
    """
    norm = values.norm(dim=1, keepdim=True)
    floor = norm.where(norm > _SHARE_OF_OUTPUT * _output_scale(game), 1) / samples
    return errors.where(~saw_no_variance(game, values, errors), errors.maximum(floor)).where(~is_exact, 0)


def null_players(game: Game, x: Tensor) -> Tensor:
    """Returns a mask [B, d] of the players that are null because they equal every background row."""
    if not isinstance(game, MarginalGame):
        return torch.zeros(len(x), game.players, dtype=torch.bool, device=x.device)
    rows = torch.arange(game.components, device=x.device)
    return ~(game.differing_players(x, rows[:1]) | game.differing_players(game.background[0], rows).any(0))


def _output_scale(game: Game) -> float:
    """Returns the magnitude of the outputs, whose mean has rounding error even if they are all equal."""
    return game.empties.abs().max().item() if isinstance(game, ImputedGame) else 0
