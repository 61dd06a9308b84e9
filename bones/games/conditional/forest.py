"""Imputes columns of any type one after another, each from a leaf of a tree that knows the cells so far.

One fit serves all coalitions, since the trees are trained on rows whose later columns are hidden at random.
The continuous columns come last. Trees fit linear relations badly, so a linear model on normal scores first
explains what it can of those, and their trees draw what it leaves.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.conditional.distribution import Distribution, even_uniforms
from bones.games.conditional.gaussian import (
    Gaussian,
    cells_at,
    conditional_covariance,
    normal_scores,
    quantiles_of,
    regressed,
)

TREES = 4
_MOST_ROWS, _MOST_COPIES, _LEAF_ROWS, _MOST_BINS = 16_000, 8, 5, 24
_FEWEST_CONTINUOUS_VALUES, _MOST_TIED_SHARE = 16, 0.1
_LEAST_GAIN = 4.0  # In rows. A split of pure noise seldom gains as much.
_PRIOR_ROWS = 3.0  # A level's effect is shrunk as if by this many rows without one.
_HIDDEN, _MISSING = -2, -1


@dataclass(frozen=True)
class SequentialForest(Distribution):
    """The trees of all columns, as flat arrays of their nodes. A feature is a cell's index among its levels.

    Attributes:
        distinct: Each column's distinct cells [D, L] in the order of their first rows, padded with infinity.
        twins: For each column [D], the first one that it matches level for level, as a code does its name.
        is_category: Whether each column [D] has no order.
        has_missing: Whether each column [D] had missing cells.
        continuous: The indices [C] of the continuous columns.
        quantiles: Their cells [C, Q] at evenly spaced ranks.
        effects: What each level of a discrete column adds to their normal scores, [all levels, C].
        residuals: The distribution of the rest of those scores.
        roots: The first node [D, T] of each column's trees.
        splits: Each node's feature, threshold and two children [nodes, 4]. A leaf has the feature -1, and the
            start and the end of its `donors` in place of children.
        donors: The leaves' training cells in order, or a continuous column's standardised residuals.
        uniforms: The quantile [b, D] that each draw takes from its leaf.
    """

    distinct: Tensor
    twins: Tensor
    is_category: Tensor
    has_missing: Tensor
    continuous: Tensor
    quantiles: Tensor
    effects: Tensor
    residuals: Gaussian
    roots: Tensor
    splits: Tensor
    donors: Tensor
    uniforms: Tensor

    kind = "forest"

    @classmethod
    def fitted(
        cls, rows: Tensor, is_category: Tensor, draws: int, rng: np.random.Generator, trees: int = TREES
    ) -> "SequentialForest":
        """Fits that many `trees` for each column of the rows [n, D]."""
        codes, cells_of_each = zip(*map(pd.factorize, rows.T.numpy()), strict=True)
        padded = [torch.from_numpy(np.append(each, np.inf)) for each in cells_of_each]
        distinct = torch.nn.utils.rnn.pad_sequence(padded, batch_first=True, padding_value=torch.inf)
        patterns = [each.tobytes() for each in codes]
        twins = torch.tensor([patterns.index(each) for each in patterns])
        is_smooth = [
            len(counts) >= _FEWEST_CONTINUOUS_VALUES and bool(counts.max() <= _MOST_TIED_SHARE * counts.sum())
            for counts in (np.bincount(each[each >= 0]) for each in codes)
        ]
        continuous = (torch.tensor(is_smooth) & ~is_category & ~rows.isinf().any(0)).nonzero()[:, 0]
        quantiles, uniforms = quantiles_of(rows[:, continuous]), even_uniforms(draws, rows.shape[1], rng)
        unset: dict[str, Any] = dict.fromkeys(("effects", "residuals", "roots", "splits", "donors"))
        forest = cls(
            distinct,
            twins,
            is_category,
            rows.isnan().any(0),
            continuous,
            quantiles,
            uniforms=uniforms,
            **unset,
        )
        forest = forest._with_linear_model(rows, draws, rng)

        roots, splits, donors = [0], list[Tensor](), [rows.new_zeros(0)]
        for column in np.arange(rows.shape[1]).repeat(trees).tolist():
            nodes, cells = forest._grown(rows, column, rng)
            nodes[:, 2:] += torch.where(nodes[:, :1] < 0, sum(map(len, donors)), roots[-1])
            roots, splits, donors = [*roots, roots[-1] + len(nodes)], [*splits, nodes], [*donors, cells]
        first_nodes = torch.tensor(roots[:-1]).view(-1, trees)
        return replace(forest, roots=first_nodes, splits=torch.cat(splits), donors=torch.cat(donors))

    def impute(self, x: Tensor, keep: Tensor, draws: Tensor) -> Tensor:
        features = self._features(x).where(keep, _HIDDEN)
        features, rows = (each[:, None].repeat(1, draws.shape[1], 1) for each in (features, x))

        def drawn(column: int) -> tuple[Tensor, Tensor]:
            removed = (~keep[:, column]).nonzero()[:, 0]
            cells = self._donors(features[removed].flatten(0, 1), column, draws[removed].flatten())
            return removed, cells.view(len(removed), draws.shape[1])

        def fill(column: int, removed: Tensor, cells: Tensor) -> None:
            rows[removed, :, column] = cells
            indices = torch.searchsorted(self.levels[column], cells.nan_to_num(0, torch.inf, -torch.inf))
            features[removed, :, column] = indices.where(~cells.isnan(), _MISSING)

        for column in self._discrete:
            removed, cells = drawn(column)
            fill(column, removed, self._following_twins(features, removed, column, cells))
        scores, factor = self._linear_part(x, keep, features)
        for at, column in enumerate(self.continuous.tolist()):
            removed, residuals = drawn(column)
            steps = residuals.where(~residuals.isnan(), self.residuals.noise[draws[removed], at])
            scores[removed] = own = scores[removed] + steps[..., None] * factor[removed, None, :, at]
            cells = cells_at(self.quantiles[at, None], own[..., at, None])[..., 0]
            fill(column, removed, cells.where(~residuals.isnan(), torch.nan))
        return rows

    def _following_twins(self, features: Tensor, removed: Tensor, column: int, cells: Tensor) -> Tensor:
        """Replaces the `removed` rows' `cells` [R, K] where a twin tells them. Trees miss rare levels."""
        for twin in self._twins_of[column]:
            known = features[removed, :, twin]
            told = self.distinct[column, self._sorted.indices[twin, known]]
            cells = told.where((known >= 0) & told.isfinite(), cells)
        return cells

    @cached_property
    def _twins_of(self) -> dict[int, list[int]]:
        first = self.twins.tolist()
        return {
            column: [each for each in self._discrete if each != column and first[each] == first[column]]
            for column in self._discrete
        }

    @cached_property
    def _sorted(self) -> torch.return_types.sort:
        return self.distinct.sort(dim=1, stable=True)

    @property
    def levels(self) -> Tensor:
        """Each column's distinct cells [D, L] in ascending order."""
        return self._sorted.values

    @cached_property
    def _discrete(self) -> list[int]:
        return [column for column in range(len(self.levels)) if column not in self.continuous]

    def _effect_rows(self, features: Tensor) -> Tensor:
        """Maps features [..., D] to the discrete columns' rows in `effects`."""
        counts = (self.levels[self._discrete] < torch.inf).sum(1) + 1 - _HIDDEN
        return features[..., self._discrete] - _HIDDEN + counts.cumsum(0) - counts

    def _with_linear_model(self, rows: Tensor, draws: int, rng: np.random.Generator) -> "SequentialForest":
        from scipy.sparse import csr_array  # These are slow to import.
        from sklearn.linear_model import Ridge

        scores, indices = (
            normal_scores(self.quantiles, rows[:, self.continuous]),
            self._effect_rows(self._features(rows)),
        )
        count = int((self.levels[self._discrete] < torch.inf).sum()) + (1 - _HIDDEN) * len(self._discrete)
        effects = scores.new_zeros(count, len(self.continuous))
        if effects.numel():
            starts = np.arange(len(rows) + 1) * len(self._discrete)
            one_hot = csr_array(
                (np.ones(indices.numel()), indices.flatten().numpy(), starts), (len(rows), count)
            )
            slopes = Ridge(_PRIOR_ROWS, tol=1e-10).fit(one_hot, scores.numpy()).coef_
            effects = torch.from_numpy(slopes.reshape(-1, count).T.copy())
        return replace(
            self, effects=effects, residuals=Gaussian.fitted(scores - effects[indices].sum(1), draws, rng)
        )

    def _features(self, x: Tensor) -> Tensor:
        """Maps cells [N, D] to indices. A category or a gap that the fit never saw counts as hidden."""
        indices = torch.searchsorted(self.levels, x.T.nan_to_num(0, torch.inf, -torch.inf).contiguous())
        is_unseen = self.is_category & (x != self.levels.gather(1, indices).T)
        of_missing = torch.where(self.has_missing, _MISSING, _HIDDEN)
        return indices.T.masked_fill(is_unseen, _HIDDEN).where(~x.isnan(), of_missing)

    def _linear_part(self, x: Tensor, keep: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the continuous scores' mean [N, K, C], and the factor [N, C, C] of their covariance.

        `features` [N, K, D] holds all discrete columns, in each of K draws.
        """
        cells, rest = x[:, self.continuous], self.residuals
        is_known = keep[:, self.continuous] & ~cells.isnan()
        mean = rest.mean + self.effects[self._effect_rows(features)].sum(2)
        scale = rest.scale.clamp(min=1e-9)
        gaps = (normal_scores(self.quantiles, cells)[:, None] - mean) / scale * is_known[:, None]
        covariance = conditional_covariance(rest.correlation, is_known) + (is_known + 1e-9).diag_embed()
        factor = scale[:, None] * torch.linalg.cholesky(covariance)
        return mean + scale * regressed(rest.correlation, is_known, gaps), factor

    def _donors(self, features: Tensor, column: int, draws: Tensor) -> Tensor:
        """Takes a donor [N] for each row of `features` [N, D], at its draw's quantile of its leaf."""
        splits, cells = self.splits.numpy(), features.numpy()
        nodes = self.roots[column, draws % self.roots.shape[1]].numpy()
        inner = np.flatnonzero(splits[nodes, 0] >= 0)
        while len(inner):
            feature, threshold, left, right = splits[nodes[inner]].T
            nodes[inner] = below = np.where(cells[inner, feature] <= threshold, left, right)
            inner = inner[splits[below, 0] >= 0]
        start, end = torch.from_numpy(splits[nodes, 2:]).T
        return self.donors[start + (self.uniforms[draws, column] * (end - start)).long()]

    def _grown(self, rows: Tensor, column: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Returns one tree's nodes [nodes, 4] and its donors."""
        from sklearn.tree import DecisionTreeRegressor  # scikit-learn is slow to import.

        count, width = rows.shape
        copies = int(np.clip(_MOST_ROWS // count, 1, _MOST_COPIES))
        x = rows[rng.permutation(count)[:_MOST_ROWS]].repeat(copies, 1)
        keep = torch.from_numpy(rng.random((len(x), width)) < rng.random((len(x), 1)))
        order = [*self._discrete, *self.continuous.tolist()]
        keep[:, order[: order.index(column)]], keep[:, column] = True, False
        cells, targets = self._targets(x, keep, column, rng)
        settings: dict[str, Any] = {"min_samples_leaf": _LEAF_ROWS * copies}
        settings["min_impurity_decrease"] = _LEAST_GAIN / (len(x) / copies) / targets.shape[1]
        features = self._features(x).where(keep, _HIDDEN).numpy()
        model = DecisionTreeRegressor(**settings, random_state=int(rng.integers(2**31))).fit(
            features, targets
        )
        tree, leaves = model.tree_, model.apply(features)
        by_leaf = np.lexsort((cells.numpy(), leaves))
        ranges = np.searchsorted(leaves[by_leaf], np.arange(tree.node_count + 1))
        inner = np.column_stack(
            [tree.feature, np.floor(tree.threshold), tree.children_left, tree.children_right]
        )
        at_leaves = np.column_stack([0 * ranges[1:] - 1, 0 * ranges[1:], ranges[:-1], ranges[1:]])
        return torch.from_numpy(np.where(tree.feature[:, None] < 0, at_leaves, inner)).long(), cells[by_leaf]

    def _targets(
        self, x: Tensor, keep: Tensor, column: int, rng: np.random.Generator
    ) -> tuple[Tensor, NDArray[np.float64]]:
        """Returns the donors [N], and the outputs [N, K] by which a tree tells their distributions apart."""
        cells = x[:, column]
        if column in self.continuous:
            at = self.continuous.tolist().index(column)
            chunks = (each.split(1024) for each in (x, keep, self._features(x)[:, None]))
            parts = [self._linear_part(*each) for each in zip(*chunks, strict=True)]
            mean = torch.cat([mean[:, 0, at] for mean, _ in parts])
            scale = torch.cat([factor[:, at, at] for _, factor in parts])
            score = normal_scores(self.quantiles[at, None], cells[:, None])[:, 0]
            cells = ((score - mean) / scale).where(~cells.isnan(), torch.nan)
            known = cells.nan_to_num().clamp(-3, 3)
            return cells, torch.stack([known / 2, known.abs() * 0.8, cells.isnan().double()], 1).numpy()
        _, codes, counts = np.unique(cells.numpy(), return_inverse=True, return_counts=True)
        if len(counts) <= _MOST_BINS:
            points = np.eye(len(counts))
        elif self.is_category[column]:  # Random directions tell any number of levels apart.
            points = rng.choice([-1, 1], (len(counts), _MOST_BINS)) / _MOST_BINS**0.5
        else:  # The root keeps one common cell, such as zero, from squeezing all others into one bin.
            widths = np.sqrt(counts)
            points = np.eye(_MOST_BINS)[
                (_MOST_BINS * (widths.cumsum() - widths / 2) / widths.sum()).astype(int)
            ]
        return cells, np.column_stack([points[codes], cells.isnan().numpy()])
