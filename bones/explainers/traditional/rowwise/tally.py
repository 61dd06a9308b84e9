"""What is known of one instance's games, row by row, and the estimate that follows from it."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.intervals import FEWEST_SAMPLES, background_errors, student_factor
from bones.explainers.traditional.rowwise.allocation import (
    Counts,
    every_pair,
    fewest_pairs,
    repeats,
    share_pairs,
)
from bones.explainers.traditional.rowwise.prior import Floats
from bones.explainers.traditional.rowwise.rows import Plays, Rows

_TINY = 1e-300
_FEWEST_DEGREES, _BLIND_SHARE = 2, 0.6
_ONE_SIDED_95 = 1.645


class Summary(NamedTuple):
    """Values, their standard errors (NaN if unknown), and which values are exact. Each is [d]."""

    values: Floats
    errors: Floats
    is_exact: NDArray[np.bool_]

    def likely_l1(self) -> float:
        """What the L1 error stays under nineteen times in twenty, if the errors are normal."""
        mean = math.sqrt(2 / math.pi) * self.errors.sum()
        return mean + _ONE_SIDED_95 * math.sqrt((1 - 2 / math.pi) * np.square(self.errors).sum())


class Tally:
    """The background is drawn in a random order, and its u distinct rows are taken up as the budget allows.

    `total` is the instance's, and `pairs` the most that it may spend in all. `left` is what remains of those.
    """

    def __init__(
        self, rows: Rows, x: Tensor, target: int, total: float, pairs: int, rng: np.random.Generator
    ) -> None:
        self._rows, self._rng, self._total = rows, rng, total
        self.pairs = self.left = pairs
        count = len(rows.first_equal)
        # Past this many draws the pairs have run out, so the rest of a large background is never touched.
        draws = count if rows.distinct <= 2 * pairs + 2 else 2 * pairs + 2
        drawn = rows.first_equal[rng.choice(count, draws, replace=False)]
        distinct, first, inverse = np.unique(drawn, return_index=True, return_inverse=True)
        order = first.argsort()
        self._row = distinct[order]  # [u]: each distinct row's place in the background
        self._drawn = order.argsort()[inverse]  # [draws]: which of the u each draw was
        self._draws_before = np.append(first[order], draws)  # [u + 1]: the draws before each first came up
        self._differing = rows.differing(x, self._row)  # [u, d]
        self._players = self._differing.sum(1)
        self._all_totals = total - rows.offsets[:, target]  # [b]: what each row's values add up to
        self._totals = self._all_totals[self._row]
        self._least_costs = (fewest_pairs(self._players) - 1).cumsum()
        self._taken = 0  # How many of the u rows, from the first on, are in the estimate.
        self._played = np.zeros(len(order), dtype=np.int64)  # [u]: the pairs of each row's plays so far
        self._playing = self._played[:0]  # [P]: the row of each play in the last plan
        # A taken row's values and variances [taken, d] are means over its plays, weighted by precision.
        self._precision = np.zeros(len(order))
        self._values, self._variances = np.zeros((2, 0, self._differing.shape[1]))
        self._degrees = np.zeros(len(order))  # [u]: the degrees of freedom of each row's variances

    @property
    def spent(self) -> int:
        """The pairs that were planned so far."""
        return self.pairs - self.left

    @property
    def most_players(self) -> int:
        """The size of the largest row's game."""
        return int(self._players.max())

    def least_cost(self, rows: int | None = None) -> int:
        """The pairs that it takes to play that many rows once, or all of them."""
        return int(self._least_costs[:rows][-1])

    def plan(self, pairs: int) -> Plays:
        """Spends up to `pairs`: on rows that are not yet taken up, and what is over on longer plays."""
        pairs, paid = min(pairs, self.left), self.least_cost(self._taken) if self._taken else 0
        self._take_up(max(1, int(np.searchsorted(self._least_costs, paid + pairs, side="right"))))
        players, played = self._players[: self._taken], self._played[: self._taken]
        open_rows = self._open_rows()
        lengths = np.ones(self._taken, dtype=np.int64)
        if len(open_rows):
            # A row on whose output the instance has little effect tends to have weak interactions too.
            effects = np.abs(self._totals[: self._taken])
            claims = self._weights() * players * np.sqrt(1 + effects / (effects.mean() + _TINY))
            lengths[open_rows] = share_pairs(players[open_rows], claims[open_rows], played[open_rows], pairs)
        is_alone = len(self._all_totals) == 1 and pairs == self.left and not played.any()
        times = repeats(players, lengths, is_alone) * (lengths > 1)
        self._playing = chosen = np.repeat(np.arange(self._taken), times)
        lengths = lengths[chosen] // times[chosen]
        self.left -= int((lengths - 1).sum())
        keys = self._rng.random((len(chosen), self._differing.shape[1])) + ~self._differing[chosen]
        seats = np.minimum(keys.argsort(1).argsort(1), players[chosen, None])
        return Plays(self._row[chosen], self._totals[chosen], players[chosen], lengths, seats)

    def record(self, plays: Plays, values: Floats, variances: Floats) -> None:
        """Adds the results [P, d] of the last plan. Each row keeps a mean, weighted by precision."""
        rows, starts, times = np.unique(self._playing, return_index=True, return_counts=True)
        players, lengths = plays.players[starts], plays.length[starts]
        is_exact = lengths == every_pair(players)
        precision = times * (lengths - players + 1.0)
        share = np.where(is_exact, 1, precision / (precision + self._precision[rows]))[:, None]
        each = share / times[:, None]
        self._values[rows] = (1 - share) * self._values[rows] + each * np.add.reduceat(values, starts)
        before = (1 - share) ** 2 * self._variances[rows]
        self._variances[rows] = before + each**2 * np.add.reduceat(variances, starts)
        self._precision[rows] += np.where(is_exact, np.inf, precision)
        self._played[rows] += times * lengths
        designs = map(self._rows.designs.get, players.tolist(), lengths.tolist())
        self._degrees[rows] += times * [design.degrees for design in designs]

    def summary(self) -> Summary:
        """The mean over the rows.

        Where those are a sample, their mean total misses the instance's. A regression of the values on the
        totals shares out the gap, which also removes the part of the error that the totals explain.
        """
        weights, totals, count = self._weights(), self._totals[: self._taken], len(self._rows.first_equal)
        draws, values = int(self._draws_before[self._taken]), weights @ self._values
        variances, deviations = self._variances_within_rows(weights), self._values - values
        if draws == count:
            return Summary(values, np.sqrt(variances), self._differing[self._open_rows()].sum(0) == 0)

        gap, totals = self._total - weights @ totals, totals - weights @ totals
        # With few rows the slopes are noise, and the ridge turns them to the values' sizes.
        ridge, sizes = gap**2 / draws + _TINY, weights @ np.abs(self._values) + _TINY
        scatter = weights @ np.square(totals) + ridge
        slopes = (weights * totals) @ deviations / scatter + ridge / scatter * (sizes / sizes.sum())
        # The jackknife: a row with a rare total sets the slopes, so its own residual is too small.
        leverages = np.minimum((1 + np.square(totals) / scatter) / draws, 1 - 1e-6)
        influences = (1 + gap * totals / scatter) / (1 - leverages)
        left_out = influences[:, None] * (deviations - totals[:, None] * slopes)
        between = weights @ np.square(left_out) / (draws if draws >= FEWEST_SAMPLES else np.nan)
        sampled = draws / count
        variances = (1 - sampled) * between + sampled * variances + self._unseen_variance()
        return Summary(values + gap * slopes, np.sqrt(variances), np.zeros(len(values), dtype=bool))

    def background_errors(self) -> Tensor | None:
        """[d]: the standard errors that come from the background's being a sample, if they can be told."""
        drawn = self._drawn[: self._draws_before[self._taken]]
        noise = torch.from_numpy(self._weights() @ self._variances)
        errors = background_errors(torch.from_numpy(self._values[drawn]), torch.ones(len(drawn)), noise)
        if errors is None or errors.isnan().any():
            return None
        return errors * math.sqrt(len(drawn) / len(self._all_totals))

    def _open_rows(self) -> Counts:
        """The rows that are taken up and not solved exactly."""
        return np.flatnonzero(
            (self._players[: self._taken] > 1) & np.isfinite(self._precision[: self._taken])
        )

    def _variances_within_rows(self, weights: Floats) -> Floats:
        """[d], widened for the degrees of freedom that Satterthwaite's formula gives their sum."""
        spare_pairs = self._played[0] - self._players[0]
        if self._taken == len(self._open_rows()) == 1 and spare_pairs < FEWEST_SAMPLES:
            return np.full(self._variances.shape[1], np.nan)
        parts = np.square(weights)[:, None] * self._variances
        variances = parts.sum(0)
        squared_shares = np.square(parts / (variances + _TINY))
        inverse_degrees = 1 / (self._degrees[: self._taken] + 1e-9) @ squared_shares
        factor = student_factor(1 / inverse_degrees.clip(1e-9, 1 / _FEWEST_DEGREES))
        # A design can be partly blind to its error on one game. Over many rows that averages out.
        return variances * factor**2 * (1 + _BLIND_SHARE * squared_shares.sum(0))

    def _unseen_variance(self) -> float:
        """What the totals of a kind of row that was not played may owe to any one player.

        Such a kind holds whatever lies beyond the totals seen. It may also hold one part in n + 1 of the
        other unplayed rows' deviations, where n is in effect the number of played rows that deviate.
        """
        seen, usual = (
            self._totals[self._drawn[: self._draws_before[self._taken]]],
            np.median(self._all_totals),
        )
        beyond = np.abs(self._all_totals - self._all_totals.clip(seen.min(), seen.max())).sum()
        played = np.abs(seen - usual)
        unplayed = np.abs(self._all_totals - usual).sum() - played.sum()
        deviating = played.sum() ** 2 / (np.square(played).sum() + _TINY)
        unknown = (beyond + unplayed / (deviating + 1)) / len(self._all_totals)
        return float(unknown**2 / self._differing.shape[1])

    def _take_up(self, taken: int) -> None:
        """A row that differs in one player gives it the whole total, and needs no play."""
        new = slice(self._taken, max(taken, self._taken))
        values = self._differing[new] * (self._totals[new] * (self._players[new] == 1))[:, None]
        self._values = np.vstack([self._values, values])
        self._variances, self._taken = np.vstack([self._variances, 0 * values]), new.stop

    def _weights(self) -> Floats:
        draws = self._draws_before[self._taken]
        return np.bincount(self._drawn[:draws]) / draws
