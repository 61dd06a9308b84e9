"""How fast a game is played on this machine."""

import torch
from torch import Tensor

from bones.games.game import Game
from bones.support.runtime import Stopwatch, stream

_LONG_ENOUGH = 0.1
_FIRST_ROWS, _MOST_ROWS = 16, 2**18


def rows_per_second(game: Game, x: Tensor) -> float:
    """Model rows on the instance `x` [1, ...], from trials that grow until one takes a tenth of a second.

    A slow model may spend most of a small trial on the call itself, so trials go on while they get faster.
    """
    rng, rows, best = stream(0, "speed"), _FIRST_ROWS, 0.0
    most = min(_MOST_ROWS, 4 * game.chunk_rows)
    while True:
        keep = torch.from_numpy(rng.random((1, rows, game.players)) < 0.5).to(x.device)
        index = torch.full((1, rows), int(rng.integers(game.components)), device=x.device)
        with (clock := Stopwatch(x.device)).running():
            game.component(x, keep, index)
        seconds = max(clock.seconds, 1e-9)
        is_steady = seconds >= _LONG_ENOUGH and rows / seconds < 2 * best
        best = max(best, rows / seconds)
        if is_steady or rows >= most:
            return best
        rows *= 4
