"""A game as the mean of one game per background row, and how those are played."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.traditional.rowwise.allocation import Counts
from bones.explainers.traditional.rowwise.design import Designs
from bones.explainers.traditional.rowwise.prior import Floats
from bones.games.coalitions import odd_part
from bones.games.game import Game
from bones.games.marginal.game import MarginalGame, equal_rows

_CELLS_AT_ONCE = 2**22


class Plays(NamedTuple):
    """P plays, each of a design of some `length` in the game of one background `row`, whose `total` is known.

    `seats` [P, d] is each player's column in the design, or `players` for one that the row has in common
    with the instance.
    """

    row: Counts
    total: Floats
    players: Counts
    length: Counts
    seats: Counts


class Rows:
    """Any game, as a single row in which all players differ.

    `first_equal` [b] is the first row that equals each one. `offsets` [b, C] is how far each row's empty
    coalition lies above the game's, and `distinct` the number of different rows.
    """

    def __init__(self, game: Game) -> None:
        self.game, self.designs = game, Designs()
        self.first_equal, self.offsets = np.zeros(1, dtype=np.int64), np.zeros((1, game.classes))
        self.distinct = 1

    def pairs(self, model_rows: int) -> int:
        """How many pairs that many model rows pay for, after the game's two ends."""
        return (model_rows // self.game.components - 2) // 2

    def differing(self, x: Tensor, rows: Counts) -> NDArray[np.bool_]:
        """[u, d]: the players that tell one instance `x` from each of the `rows` [u]."""
        return np.ones((len(rows), self.game.players), dtype=bool)

    def play(self, x: Tensor, target: Tensor, instance: Counts, plays: Plays) -> tuple[Floats, Floats]:
        """The values and their variances [P, d], where `instance` [P] indexes `x` and `target`."""
        values, variances = np.zeros((2, len(instance), self.game.players + 1))
        for length in np.unique(plays.length).tolist():
            alike = np.flatnonzero(plays.length == length)
            alike = alike[plays.players[alike].argsort(kind="stable")]
            size = max(1, _CELLS_AT_ONCE // (2 * length * self.game.players))
            for part in np.split(alike, range(size, len(alike), size)):
                chosen = torch.from_numpy(instance[part]).to(x.device)
                groups = np.split(part, np.flatnonzero(np.diff(plays.players[part])) + 1)
                keep = np.concatenate([self._coalitions(plays, group, length) for group in groups])
                worth = self._worth(
                    x[chosen], torch.from_numpy(keep).to(x.device).mT, plays.row[part], target[chosen]
                )
                odd = np.column_stack([plays.total[part] / 2, odd_part(worth).numpy(force=True)])
                for group, own in zip(
                    groups, np.split(odd, np.cumsum(list(map(len, groups)))[:-1]), strict=True
                ):
                    players = int(plays.players[group[0]])
                    found = self.designs.get(players, length).estimate(own)
                    values[group, :players], variances[group, :players] = found
        return np.take_along_axis(values, plays.seats, 1), np.take_along_axis(variances, plays.seats, 1)

    def _coalitions(self, plays: Plays, group: Counts, length: int) -> NDArray[np.bool_]:
        """[P, d, 2 (n - 1)] for plays of one design."""
        return self.designs.get(int(plays.players[group[0]]), length).by_seat()[plays.seats[group]]

    def _worth(self, x: Tensor, keep: Tensor, rows: Counts, target: Tensor) -> Tensor:
        return self.game.worth(x, keep, target)


class BackgroundRows(Rows):
    """The rows of a marginal game."""

    game: MarginalGame

    def __init__(self, game: MarginalGame) -> None:
        super().__init__(game)
        first, inverse = equal_rows(game.background)
        self.first_equal, self.distinct = first[inverse], len(first)
        self.offsets = (game.empties - game.empties.mean(0)).numpy(force=True)

    def pairs(self, model_rows: int) -> int:
        return (model_rows - 1) // 2

    def differing(self, x: Tensor, rows: Counts) -> NDArray[np.bool_]:
        return self.game.differing_players(x, torch.from_numpy(rows).to(x.device)).numpy(force=True)

    def _worth(self, x: Tensor, keep: Tensor, rows: Counts, target: Tensor) -> Tensor:
        index = torch.from_numpy(rows).to(x.device)[:, None].expand(keep.shape[:2])
        return self.game.component_worth(x, keep, index, target)


def rows_of(game: Game) -> Rows:
    """The finest split of the game that there is."""
    return BackgroundRows(game) if isinstance(game, MarginalGame) else Rows(game)
