"""Finds the few triples of players that interact strongly, as they do in trees."""

import math

import torch
from torch import Tensor

from bones.explainers.traditional.odd_gp.terms import (
    ROUNDING,
    TermRegression,
    single_terms,
    term_columns,
    term_members,
)

_ROUNDS, _PRUNINGS = 8, 2
_PAIRS_PER_TRIAL, _MOST_TRIALS, _MOST_PLAYERS = 8, 512, 128
_PAIRS_PER_EXPECTED_TRIPLE, _HEREDITY = 16, 3.3
_DEVIATIONS_PER_MEDIAN = 1.48


def find_terms(signs: Tensor, odd: Tensor) -> tuple[Tensor, TermRegression]:
    """Returns the terms [p, 3] of the odd part [n] at `signs` [n, d], and their fit.

    The d single-player terms come first. Each round tries the triples that correlate most with the residuals,
    and keeps a triple if its evidence outweighs the prior odds against it.
    """
    search = _Search(signs, odd)
    count, players = signs.shape
    for _ in range(_ROUNDS if players >= 3 and count > players + 2 else 0):
        if search.fit.noise < 100 * ROUNDING or not search.improve():
            break
    return torch.cat([single_terms(signs), search.triples[search.chosen]]), search.fit


class _Search:
    """A greedy search. `triples` [t, 3] lists the strongest players' triples, and `chosen` indexes it."""

    def __init__(self, signs: Tensor, odd: Tensor) -> None:
        self._signs, self._players, size = signs, signs.shape[1], odd.square().mean()
        variances = size.repeat(self._players)
        self.fit = TermRegression(signs, odd, signs, odd, signs.T @ signs, variances, size / 100)
        self.fit.refit()
        effects = self.fit.coefficients.abs()
        self._strongest = effects.argsort(descending=True, stable=True)[:_MOST_PLAYERS].sort().values
        indices = torch.arange(len(self._strongest), device=signs.device)
        is_ordered = (indices[:, None, None] < indices[:, None]) & (indices[:, None] < indices)
        self.triples, self.chosen = self._strongest[is_ordered.nonzero()], indices[:0]
        strengths = (effects / effects.mean().clamp(min=ROUNDING) + 0.1).log()
        self._by_strength = strengths[self.triples].sum(1) / 2

    def improve(self) -> bool:
        """Runs one round, and returns whether the chosen triples changed."""
        before, log_odds = self.chosen, self._log_odds()
        found = _correlations(self._signs[:, self._strongest], self.fit.residuals).abs()
        scores = (found / (_DEVIATIONS_PER_MEDIAN * found.median()).clamp(min=1e-6)).square() + 2 * log_odds
        scores[before] = -torch.inf
        trials = min(len(self._signs) // _PAIRS_PER_TRIAL, _MOST_TRIALS, len(self.triples) - len(before))
        if not self._add(scores.topk(trials).indices, log_odds):
            return False
        for _ in range(_PRUNINGS):
            self.fit.refit()
            self._prune(log_odds)
        self.fit.refit()
        return not torch.equal(before, self.chosen)

    def _log_odds(self) -> Tensor:
        """Returns prior log odds [t], which favour strong players and the pairs of chosen triples."""
        members = term_members(self.triples[self.chosen], self._players)
        of_pair, (first, second, third) = (_HEREDITY * members.T @ members).log1p(), self.triples.T
        log_odds = self._by_strength + of_pair[first, second] + of_pair[first, third] + of_pair[second, third]
        expected = max(len(self.chosen), len(self._signs) / _PAIRS_PER_EXPECTED_TRIPLE)
        return (log_odds.log_softmax(0) + math.log(expected)).clamp(max=0)

    def _add(self, trials: Tensor, log_odds: Tensor) -> bool:
        """Adds each of the `trials` that would be kept if it were the only new triple."""
        fit, new = self.fit, term_columns(self._signs, self.triples[trials])
        cross = fit.columns.T @ new
        explained = torch.linalg.solve_triangular(fit.factor, cross, upper=False).square().sum(0)
        unexplained = (len(new) - explained).clamp(min=1e-6)
        squares = (fit.residuals @ new / unexplained).square()
        stays = squares * unexplained / fit.noise > 1 - log_odds[trials]
        if not stays.any():
            return False
        new, cross, self.chosen = new[:, stays], cross[:, stays], torch.cat([self.chosen, trials[stays]])
        fit.gram = torch.cat([torch.cat([fit.gram, cross], 1), torch.cat([cross.T, new.T @ new], 1)])
        fit.columns = fit.weighted = torch.cat([fit.columns, new], 1)
        fit.variances = torch.cat([fit.variances, squares[stays]])
        return True

    def _prune(self, log_odds: Tensor) -> None:
        fit, singles = self.fit, self._players
        stays = fit.evidence()[singles:] > 1 - log_odds[self.chosen]
        kept, self.chosen = torch.cat([stays.new_ones(singles), stays]), self.chosen[stays]
        fit.variances = torch.cat([fit.variances[:singles], fit.likeliest_variances()[singles:][stays]])
        fit.gram = fit.gram[kept][:, kept]
        fit.columns = fit.weighted = fit.columns[:, kept]


def _correlations(signs: Tensor, residuals: Tensor) -> Tensor:
    """Returns each triple's approximate, unnormalised product with `residuals` [n], in sorted order."""
    signs, residuals, found = signs.T.float().contiguous(), (residuals / residuals.abs().max()).float(), []
    is_above = torch.ones(len(signs), len(signs), dtype=torch.bool, device=signs.device).triu(1)
    for first in range(len(signs) - 2):
        later = signs[first + 1 :]
        found.append(((later * (residuals * signs[first])) @ later.T)[is_above[first + 1 :, first + 1 :]])
    return torch.cat(found).double()
