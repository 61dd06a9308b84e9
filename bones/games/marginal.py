"""Marginal removal on tables. With one background row it is baseline removal."""

import torch
from torch import Tensor

from bones.games.enumeration import enumerate_games, join_halves
from bones.games.game import Game, finite
from bones.games.model import Model

CHUNKS_PER_BLOCK = 16


def _differs(x: Tensor, background: Tensor) -> Tensor:
    return (x != background) & ~(x.isnan() & background.isnan())


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct rows, and how often each occurs. No cell is infinite, so that can stand for missing."""
    found, repeats = rows.nan_to_num(torch.inf).unique(dim=0, return_counts=True)
    return found.masked_fill(found.isinf(), torch.nan), repeats


def exact_rows(x: Tensor, background: Tensor) -> float:
    """The model rows that exact values for `x` [B, d] take, null players and repeated rows skipped."""
    background, _ = _distinct(background)
    differing = torch.stack([_differs(row, background).sum(1) for row in x])
    return (2.0 ** differing[differing > 0].double()).sum().item()


class MarginalGame(Game):
    """Removed columns take each background row's values in turn, and the outputs are averaged."""

    def __init__(self, model: Model, background: Tensor, chunk_rows: int = 8192) -> None:
        self._model = model
        self.background = background
        with torch.no_grad():
            outputs = torch.cat([model(rows) for rows in background.split(chunk_rows)])
        self._empty = finite(outputs.double().mean(0))
        super().__init__(background.shape[1], outputs.shape[1], len(background), chunk_rows)

    @torch.no_grad()
    def ends(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """One model row per instance: the empty coalition's value is a constant of the game."""
        self.meter.charge(len(x))
        full = torch.cat([self._model(rows) for rows in x.split(self.chunk_rows)]).double()
        return self._empty.repeat(len(x), 1), finite(full)

    @torch.no_grad()
    def shapley_values(self, x: Tensor) -> Tensor:
        """Exact values [B, d, C], as the mean of one baseline game per background row.

        In each, a column equal to the instance's is a null player and is left out, which halves the
        work. Equal rows are solved once, and games with the same number of players left together.
        """
        background, repeats = _distinct(self.background)
        differs = _differs(x[:, None], background)
        counts = differs.sum(2)
        values = torch.zeros(len(x), self.players, self.classes, dtype=torch.float64, device=x.device)
        for count in counts[counts > 0].unique().tolist():
            instance, row = (counts == count).nonzero(as_tuple=True)
            active = differs[instance, row].nonzero()[:, 1].view(-1, count)
            solved = self._solve(x[instance], background[row], active) * repeats[row, None, None]
            values.index_put_((instance[:, None], active), solved, accumulate=True)
        return finite(values / self.components)

    def _solve(self, x: Tensor, baseline: Tensor, active: Tensor) -> Tensor:
        """Values [P, k, C] of P baseline games (x, baseline [P, d]) among the columns `active` [P, k]."""

        def evaluate(games: slice, low: Tensor, high: Tensor) -> Tensor:
            self.meter.charge(len(x[games]) * len(low) * len(high))
            return self._evaluate_halves(x[games], baseline[games], active[games], low, high)

        block = CHUNKS_PER_BLOCK * self.chunk_rows
        return enumerate_games(evaluate, len(x), active.shape[1], block, x.device)

    def _evaluate_halves(
        self, x: Tensor, baseline: Tensor, active: Tensor, low: Tensor, high: Tensor
    ) -> Tensor:
        among_active = join_halves(low, high).expand(len(x), -1, -1)
        keep = among_active.new_zeros(*among_active.shape[:2], self.players)
        keep.scatter_(2, active[:, None].expand_as(among_active), among_active)
        outputs = self._predict(torch.where(keep, x[:, None], baseline[:, None]))
        return outputs.unflatten(1, (len(high), len(low)))

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        rows = torch.where(keep[:, :, None], x[:, None, None], self.background)
        return self._predict(rows).mean(2, dtype=torch.float64)

    def _evaluate_component(self, x: Tensor, keep: Tensor, index: Tensor) -> Tensor:
        return self._predict(torch.where(keep, x[:, None], self.background[index]))

    def _predict(self, rows: Tensor) -> Tensor:
        """[..., d] -> [..., C]"""
        outputs = [self._model(chunk) for chunk in rows.reshape(-1, self.players).split(self.chunk_rows)]
        return torch.cat(outputs).view(*rows.shape[:-1], -1)
