"""Test rows on which converted trees must match the original model, chosen to expose conversion errors."""

import numpy as np
from numpy.typing import NDArray

from bones.models.trees.ensemble import Floats
from bones.models.trees.model import TreeModel

_REAL_ROWS, _SPLITS = 256, 256
_LARGEST_FLOAT32 = 3e38


def trial_rows(
    trees: TreeModel, rows: Floats, is_free: NDArray[np.bool_], rng: np.random.Generator
) -> Floats:
    """Returns a sample of `rows` [N, columns], mixtures of their values, and rows at and near thresholds.

    Only the columns marked in `is_free` [columns] may take values that do not occur in the data.
    """
    real = rows[rng.permutation(len(rows))[:_REAL_ROWS]]
    mixed = np.stack([_uniform_draws(cells, 2 * _REAL_ROWS, rng) for cells in rows.T], axis=1)
    starts = np.concatenate([real, mixed])
    return np.concatenate([starts, _on_thresholds(trees, starts, is_free, rng)])


def _uniform_draws(cells: Floats, count: int, rng: np.random.Generator) -> Floats:
    """Draws uniformly from the distinct values, so that rare categories and missing values occur."""
    distinct = np.unique(cells)
    draws = rng.permutation(np.resize(rng.permutation(distinct), count))
    return np.where(np.isnan(distinct[-1]) & (rng.random(count) < 0.2), np.nan, draws)


def _on_thresholds(
    trees: TreeModel, rows: Floats, is_free: NDArray[np.bool_], rng: np.random.Generator
) -> Floats:
    """Moves one value of each row to a threshold on its decision path, where that split decides the leaf."""
    ensemble, features = trees.ensemble, trees.features
    rows = rows[rng.integers(len(rows), size=_SPLITS)]
    paths = np.stack(list(ensemble.descend(features(rows), rng.choice(ensemble.roots, _SPLITS))))
    depths = (ensemble.nodes["feature"][paths] >= 0).sum(0)
    splits = ensemble.nodes[paths[(rng.random(_SPLITS) * depths).astype(int), np.arange(_SPLITS)]]
    columns = features.columns[splits["feature"]]
    usable = (splits["feature"] >= 0) & (splits["end_category"] < 0) & is_free[columns]
    usable &= ~np.isin(splits["feature"], list(features.codes))
    usable &= abs(splits["threshold"]) < _LARGEST_FLOAT32
    threshold, rounded = splits["threshold"][usable], splits["threshold"][usable].astype(np.float32)
    beside = [np.nextafter(each, way) for each in (threshold, rounded) for way in (-np.inf, np.inf)]
    moved = np.tile(rows[usable], (2 + len(beside), 1))
    cells = np.concatenate([threshold, rounded, *beside])
    moved[np.arange(len(moved)), np.resize(columns[usable], len(moved))] = cells
    return moved
