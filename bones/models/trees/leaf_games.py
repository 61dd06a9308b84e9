"""Shapley values of a sum of leaves, in NumPy. The compiled kernel does the same, much faster.

Merge the conditions on a leaf's path by player. Against one background row, the leaf counts if no player
fails for both rows, and then adds its value to the coalitions that hold all a players that only the
instance passes and none of the c that only the background row passes. Each of the former gains
(a - 1)! c! / (a + c)! of that value, and each of the latter loses a! (c - 1)! / (a + c)!.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from bones.models.trees.ensemble import Ensemble, Floats, Indices

Failures = dict[int, NDArray[np.bool_]]
"""By player on a path, whether each row [N] fails one of that player's conditions."""


def gain_weights(most: int) -> Floats:
    """[a, c] for both up to `most`: the gain of each of the a players. Its transpose holds the losses."""
    a, c = np.arange(1, most + 1)[:, None], np.arange(1, most + 1)
    steps = np.column_stack([1 / a, c / (a + c)])
    return np.vstack([np.zeros(most + 1), steps.cumprod(1)])


def leaf_shapley_values(
    ensemble: Ensemble, x: Floats, background: Floats, owners: Indices, players: int
) -> Floats:
    """[n, d, K], for features x [n, F] and background [b, F] that belong to the players `owners` [F]."""
    values, rows = np.zeros((len(x), players, len(ensemble.base))), np.concatenate([x, background])
    for root, output in zip(ensemble.roots, ensemble.outputs, strict=True):
        sums = values[..., output : output + ensemble.values.shape[1]]
        for leaf, failures in _leaves(ensemble, root, rows, owners):
            if failures:
                fails = np.stack(list(failures.values()), axis=1)
                shares = _shares(fails[: len(x)], fails[len(x) :])
                sums[:, list(failures)] += shares[..., None] * ensemble.values[leaf]
    return values / len(background)


def _leaves(ensemble: Ensemble, root: int, rows: Floats, owners: Indices) -> Iterator[tuple[int, Failures]]:
    waiting: list[tuple[int, Failures]] = [(root, {})]
    while waiting:
        at, failures = waiting.pop()
        if (feature := (node := ensemble.nodes[at])["feature"]) < 0:
            yield at, failures
            continue
        left, player = ensemble.goes_left(np.full(len(rows), at), rows[:, feature]), int(owners[feature])
        for child, fails in ((node["left"], ~left), (node["right"], left)):
            waiting.append((child, failures | {player: fails | failures.get(player, False)}))


def _shares(x_fails: NDArray[np.bool_], background_fails: NDArray[np.bool_]) -> Floats:
    """[n, k] and [b, k] -> each player's share [n, k] of the leaf, summed over the background."""
    losers, of_row, _ = _distinct(x_fails)
    gainers, _, counts = _distinct(background_fails)
    a, c = gainers.sum(1).astype(int), losers.sum(1).astype(int)[:, None]
    weights, rows = gain_weights(x_fails.shape[1]), (losers @ gainers.T == 0) * counts
    shares = (rows * weights[a, c]) @ gainers - (rows * weights[c, a]).sum(1, keepdims=True) * losers
    return np.asarray(shares[of_row])


def _distinct(fails: NDArray[np.bool_]) -> tuple[Floats, Indices, Indices]:
    """The distinct patterns, each row's place among them, and their counts."""
    keys = fails.view(f"V{fails.shape[1]}")[:, 0]
    _, first, places, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    return fails[first].astype(np.float64), places, counts
