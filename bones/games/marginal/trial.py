"""Tests a shortcut for the marginal game against the model, on rows that the game will evaluate."""

from collections.abc import Callable

import torch
from torch import Tensor

from bones.games.players import Players
from bones.models.model import Model
from bones.models.shortcuts import SHARE_IN_WIDE_GAMES, SHARE_OF_SPREAD, is_within, value_range
from bones.support.runtime import stream

_MOST_ENUMERATED_PLAYERS = 12  # Past this the general path soon has to sample, which has a far larger error.
_ORDINARY_ROWS, _STEPS = 128, 4


class Trial:
    """The model's outputs on P random walks, each from a background row to an instance in M - 1 steps.

    `x` [P, columns] are the instances, `index` [P] the background rows, `keep` [P, M, d] the coalitions
    along the way, and `expected` [P, M, C] the outputs. The walks include every column's extreme cells.
    """

    def __init__(self, model: Model, x: Tensor, background: Tensor, players: Players) -> None:
        instances, rows = _trial_rows(x), _trial_rows(background)
        walk = torch.arange(max(len(instances), len(rows)), device=x.device)
        self.x, self.index = x[instances[walk % len(instances)]], rows[walk % len(rows)]
        self._baselines, self._players = background[self.index], players
        ranks = stream(0, "shortcut trial").random((len(walk), 1, len(players))).argsort()
        sizes = torch.linspace(0, len(players), 1 + min(_STEPS, len(players))).round()
        self.keep = (torch.from_numpy(ranks) < sizes[:, None]).to(x.device)
        self.expected = self.outputs(model)

    @torch.no_grad()
    def outputs(self, model: Callable[[Tensor], Tensor]) -> Tensor:
        """Returns the outputs [P, M, C] of a function of rows along the walks."""
        parts = []
        for walks in torch.arange(len(self.x)).split(_ORDINARY_ROWS):
            kept = self._players.kept_inputs(self.keep[walks])
            rows = torch.where(kept, self.x[walks, None], self._baselines[walks, None])
            parts.append(model(rows.flatten(0, 1)).double().unflatten(0, rows.shape[:2]))
        return torch.cat(parts)

    def accepts(self, found: Tensor) -> bool:
        """Returns whether the outputs [P, M, C] match the model's along every walk.

        A walk's tolerance follows its own range, the background's or a typical walk's, whichever is widest.
        One instance with a huge output therefore hides no error on the others.
        """
        own = value_range(self.expected, 1)
        ordinary = own.quantile(0.75, dim=0, interpolation="lower")
        spread = own.maximum(ordinary).maximum(value_range(self.expected[:, 0], 0))
        share = SHARE_IN_WIDE_GAMES if len(self._players) > _MOST_ENUMERATED_PLAYERS else SHARE_OF_SPREAD
        return is_within(value_range(found - self.expected, 1), share * spread, self.expected)


def _trial_rows(rows: Tensor) -> Tensor:
    """Returns the indices of the first rows, and of the rows with a column's minimum or maximum."""
    first = torch.arange(min(len(rows), _ORDINARY_ROWS), device=rows.device)
    cells = rows.nan_to_num(0)
    return torch.cat([first, cells.argmin(0), cells.argmax(0)]).unique()
