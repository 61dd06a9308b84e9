"""Divides the budget among the background rows' games.

A run is one evaluation of a design in one row's game, and its length is the design's number of pairs. The
first pair, the full and empty coalitions, costs nothing.
"""

import numpy as np
from numpy.typing import NDArray

from bones.explainers.traditional.rowwise.prior import Floats

Counts = NDArray[np.int64]

# Allowing few lengths keeps the number of designs and of batches small.
_ALLOWED_LENGTHS = np.unique(np.ceil(1.25 ** np.arange(160))).astype(np.int64)
_MOST_SPARE_PAIRS = 1024


def every_pair(players: Counts) -> Counts:
    """Returns the number of pairs that enumerate a game of that many players, capped above any budget."""
    return np.left_shift(1, np.clip(players - 1, 0, 56))


def fewest_pairs(players: Counts) -> Counts:
    """Returns the number of pairs that fit an additive game and leave residuals to estimate the error."""
    return np.minimum(players + np.clip(players // 4, 2, 256), every_pair(players))


def share_pairs(players: Counts, priorities: Floats, evaluated: Counts, pairs: int) -> Counts:
    """Returns run lengths [u] for games of `players` [u], at a total cost of at most `pairs`.

    A length of 1 means no run. The lengths, added to the pairs already `evaluated`, are in proportion to the
    `priorities`. A game that was never evaluated first gets its minimum, for which the caller must leave
    room.
    """
    least, most = fewest_pairs(players), every_pair(players)
    if len(players) == 1:
        can_run = pairs + 1 >= least[0] or not evaluated[0]
        return np.minimum(pairs + 1, most) if can_run else np.ones_like(most)
    first = np.where(evaluated == 0, least, 1)
    shortest, longest = np.searchsorted(_ALLOWED_LENGTHS, [least.min(), pairs + 1])
    allowed = _ALLOWED_LENGTHS[shortest : longest + 1]
    lengths = np.column_stack([first, least, np.clip(allowed, least[:, None], most[:, None])])
    order = ((evaluated[:, None] + lengths[:, 1:]) / priorities[:, None]).argsort(axis=None, kind="stable")
    is_affordable = np.diff(lengths).ravel()[order].cumsum() <= pairs - (first - 1).sum()
    steps = np.bincount(order[is_affordable] // (lengths.shape[1] - 1), minlength=len(players))
    return lengths[np.arange(len(players)), steps]


def repeats(players: Counts, lengths: Counts, is_alone: bool = False) -> Counts:
    """Returns the number of independent runs into which a long run is split, since a design takes cubic time.

    A run that `is_alone` in its instance's estimate needs only one design, so it may be longer.
    """
    long_enough = players + _MOST_SPARE_PAIRS if is_alone else _long_enough(players)
    return np.where(lengths == every_pair(players), 1, np.maximum(1, lengths // long_enough))


def longest_design(players: Counts) -> Counts:
    """Returns the largest number of pairs in a run that does not enumerate the game."""
    return np.minimum(2 * _long_enough(players), every_pair(players)) - 1


def _long_enough(players: Counts) -> Counts:
    return players + np.clip(3 * players, 256, _MOST_SPARE_PAIRS)
