"""The one rule for shortcuts: they must reproduce the model to a small share of its outputs' spread.

Shapley values are made of differences between outputs, so an error that is small beside the outputs' size
can still be larger than the values.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from bones.games.model import Model
from bones.games.players import Players
from bones.support.runtime import stream

SHARE_OF_SPREAD, SHARE_IN_WIDE_GAMES = 3e-5, 3e-4
_MOST_ENUMERATED_PLAYERS = 12  # Past this the general path soon has to sample, and then errs far more.
_FLOAT64_ROUNDING = 2.0**-46
_ORDINARY_ROWS, _STEPS = 128, 4


def reproduces(found: Tensor, expected: Tensor, share: float = SHARE_OF_SPREAD) -> bool:
    """Whether a shortcut's outputs [N, C] agree with the model's, judged by each column's range."""
    if found.shape != expected.shape:
        return False
    return _is_small((found - expected).abs().amax(0), share * _range(expected, 0), expected)


class Trial:
    """The model's outputs on P random walks, each from a background row to an instance in M - 1 steps.

    `x` [P, columns] are the instances, `index` [P] the background rows, `keep` [P, M, d] the coalitions
    along the way, and `expected` [P, M, C] the outputs. The walks include every column's extreme cells.
    """

    def __init__(self, model: Model, x: Tensor, background: Tensor, players: Players) -> None:
        instances, rows = _telling_rows(x), _telling_rows(background)
        walk = torch.arange(max(len(instances), len(rows)), device=x.device)
        self.x, self.index = x[instances[walk % len(instances)]], rows[walk % len(rows)]
        self._baselines, self._players = background[self.index], players
        ranks = stream(0, "shortcut trial").random((len(walk), 1, len(players))).argsort()
        sizes = torch.linspace(0, len(players), 1 + min(_STEPS, len(players))).round()
        self.keep = (torch.from_numpy(ranks) < sizes[:, None]).to(x.device)
        self.expected = self.outputs(model)

    @torch.no_grad()
    def outputs(self, model: Callable[[Tensor], Tensor]) -> Tensor:
        """What a function of rows gives along the walks: [P, M, C]."""
        parts = []
        for walks in torch.arange(len(self.x)).split(_ORDINARY_ROWS):
            kept = self._players.kept_inputs(self.keep[walks])
            rows = torch.where(kept, self.x[walks, None], self._baselines[walks, None])
            parts.append(model(rows.flatten(0, 1)).double().unflatten(0, rows.shape[:2]))
        return torch.cat(parts)

    def accepts(self, found: Tensor) -> bool:
        """Whether the outputs [P, M, C] are right along every walk.

        A walk is judged by its own range, the background's or an ordinary walk's, whichever is widest. So
        one instance with a huge output hides no error on the others.
        """
        own = _range(self.expected, 1)
        ordinary = own.quantile(0.75, dim=0, interpolation="lower")
        spread = own.maximum(ordinary).maximum(_range(self.expected[:, 0], 0))
        share = SHARE_IN_WIDE_GAMES if len(self._players) > _MOST_ENUMERATED_PLAYERS else SHARE_OF_SPREAD
        return _is_small(_range(found - self.expected, 1), share * spread, self.expected)


def _telling_rows(rows: Tensor) -> Tensor:
    """The indices of the first rows, and of those that hold a column's least or greatest cell."""
    first = torch.arange(min(len(rows), _ORDINARY_ROWS), device=rows.device)
    cells = rows.nan_to_num(0)
    return torch.cat([first, cells.argmin(0), cells.argmax(0)]).unique()


def _range(values: Tensor, axis: int) -> Tensor:
    return values.amax(axis) - values.amin(axis)


def _is_small(errors: Tensor, allowed: Tensor, outputs: Tensor) -> bool:
    """The general path rounds in float64 too, so that much is allowed even of a constant model."""
    return bool((errors <= allowed + _FLOAT64_ROUNDING * outputs.abs().max()).all())
