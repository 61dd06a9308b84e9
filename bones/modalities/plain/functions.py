"""Wraps Python value functions as a game."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.games.game import Game
from bones.games.players import Players
from bones.support.errors import BonesError, reworded
from bones.support.row_cache import row_caches

GameFunction = Callable[[NDArray[np.bool_]], Any]
"""Maps coalitions [M, d] to their values [M]."""


class FunctionGames(Game):
    """A game whose instance i is the ith of the `functions`. Their keys name them in messages."""

    has_row_cache = True

    def __init__(self, functions: Mapping[Any, GameFunction], players: Players) -> None:
        super().__init__(players, 1)
        calls, caches = [partial(_values, *each) for each in functions.items()], row_caches(len(functions))
        # Copies of the game share a closure, so a function's own state is never copied.
        self._call = lambda number, keep: caches[number].outputs(calls[number], keep)

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        pairs = zip(x[:, 0].tolist(), keep.numpy(force=True), strict=True)
        return torch.from_numpy(np.stack([self._call(*each) for each in pairs])[..., None]).to(x.device)


def _values(name: object, function: GameFunction, keep: NDArray[np.bool_]) -> NDArray[np.float64]:
    with reworded(f"Game {name!r} failed on coalitions of shape {list(keep.shape)}"):
        returned = function(keep.copy())
        values = np.array(
            returned.numpy(force=True) if isinstance(returned, Tensor) else returned, np.float64
        )
    if values.shape not in ((len(keep),), (len(keep), 1)):
        wanted = f"one value for each of the {len(keep)} coalitions"
        raise BonesError(f"Game {name!r} returned the shape {list(values.shape)}, not {wanted}.")
    if not (is_finite := np.isfinite(values := values.ravel())).all():
        members = ", ".join(map(str, np.flatnonzero(keep[is_finite.argmin()])))
        raise BonesError(
            f"Game {name!r} returned {values[is_finite.argmin()]} for the coalition {{{members}}}."
        )
    return values
