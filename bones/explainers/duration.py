"""Predicts how long an explainer will run, and reports its progress."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor

from bones.games.game import Game
from bones.games.speed import rows_per_second
from bones.models.meter import Meter
from bones.support.console import duration, require_time, say

_FEWEST_CHUNKS, _LONG_SECONDS = 1000, 60
_SECONDS_BETWEEN_UPDATES = 0.5


def announce_explaining(game: Game, x: Tensor, rows: float) -> None:
    """Prints the expected time of `rows` model rows if it is long. It times the model on `x` [1, ...]."""
    if rows < _FEWEST_CHUNKS * game.chunk_rows:
        return
    require_time("Explaining", seconds := rows / rows_per_second(game, x))
    if seconds >= _LONG_SECONDS:
        say(f"  Explaining asks for {rows:.2g} model rows, which take this model about {duration(seconds)}")


@contextmanager
def watched(meter: Meter, show: Callable[[int], None]) -> Iterator[None]:
    """Calls `show` with the meter's row count twice a second, even during one call of the game."""
    shown = time.monotonic()

    def update(rows: int) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _SECONDS_BETWEEN_UPDATES:
            shown = time.monotonic()
            show(rows)

    meter.watcher = update
    try:
        yield
    finally:
        meter.watcher = None
