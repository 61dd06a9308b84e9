"""The prior over games: the players are exchangeable, and higher-order terms are weak.

Coalitions are signs u in {-1, 1}^k. A game's odd part is a sum of the products of 1, 3, 5, ... signs, and the
prior gives those terms independent coefficients. The prior affects only the variance of the estimator, which
is unbiased for any game.
"""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_HIGHEST_ORDER = 21
_ADDITIVE_MASS, _DECAY = 100, 0.3  # These variances by order, relative to order 3, were chosen on seed 0.


class Prior:
    """The prior for a game of k `players`. `value_variance` is the variance of each Shapley value."""

    def __init__(self, players: int) -> None:
        self.players = players
        orders = np.arange(1, min(players, _HIGHEST_ORDER) + 1, 2)
        masses = np.where(orders == 1, _ADDITIVE_MASS, _DECAY ** ((orders - 3) / 2))
        self._by_distance = masses @ _krawtchouk(players, orders[-1])[orders]
        self._by_others_absent = 2 / players * masses @ _krawtchouk(players - 1, orders[-1] - 1)[orders - 1]
        self.variance, self.value_variance = masses.sum(), (4 * masses / orders).sum() / players

    def covariance(self, first: Floats, second: Floats) -> Floats:
        """Returns the covariance [n, m] of the odd part at the signs `first` [n, k] and `second` [m, k]."""
        return self._by_distance[((self.players - first @ second.T) / 2).astype(np.intp)]

    def with_values(self, signs: Floats) -> Floats:
        """Returns the covariance [n, k] of the odd part at each coalition with each Shapley value."""
        absent = signs < 0
        return signs * self._by_others_absent[absent.sum(1, keepdims=True) - absent]


def _krawtchouk(players: int, highest: int) -> Floats:
    """Returns [highest + 1, players + 1]: at [j, h], the mean product of j signs if h signs are negative."""
    sums = players - 2.0 * np.arange(players + 1)
    rows = [np.zeros(players + 1), np.ones(players + 1)]
    for order in range(highest):
        rows.append((sums * rows[-1] - order * rows[-2]) / (players - order))
    return np.stack(rows[1:])
