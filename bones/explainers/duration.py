"""Says how long an explainer's work will take, before it starts and while it lasts."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

from bones.games.game import Game
from bones.games.meter import Meter
from bones.games.speed import rows_per_second
from bones.support.console import duration, require_time, say

_FEWEST_CHUNKS, _LONG_SECONDS = 1000, 60
_SECONDS_BETWEEN_LOOKS = 0.5


def announce_explaining(game: Game, x: Tensor, rows: float) -> None:
    """Times the model on the instance `x` [1, ...], unless the `rows` are too few to be worth that."""
    if rows < _FEWEST_CHUNKS * game.chunk_rows:
        return
    require_time("Explaining", seconds := rows / rows_per_second(game, x))
    if seconds >= _LONG_SECONDS:
        say(f"  Explaining asks for {rows:.2g} model rows, which take this model about {duration(seconds)}")


@contextmanager
def watched(meter: Meter, show: Callable[[int], None]) -> Iterator[None]:
    """Inside, `show` gets the meter's finished rows twice a second, even within a call of the game."""
    shown = time.monotonic()

    def look(rows: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _SECONDS_BETWEEN_LOOKS:
            shown = time.monotonic()
            show(rows)

    meter.watcher = look
    try:
        yield
    finally:
        meter.watcher = None
