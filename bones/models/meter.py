"""Counts the rows on which the model is evaluated."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from bones.support.errors import BonesError

_SECONDS_BETWEEN_UPDATES = 0.5


class OverBudgetError(BonesError):
    """More model rows were requested than the meter's limit allows."""


@dataclass
class Meter:
    """Counts model rows. They are charged in advance, so that no row past `limit` is ever evaluated."""

    limit: int | None = None
    rows: int = 0
    watcher: Callable[[int], None] | None = field(default=None, compare=False, repr=False)
    _shown_at: float = field(default=0, compare=False, repr=False)

    def restart(self, limit: int | None = None) -> None:
        """Sets the count to zero, under a new limit."""
        self.rows, self.limit = 0, limit

    def charge(self, rows: int) -> None:
        """Counts model rows that are about to be evaluated."""
        self.show()
        self.rows += rows
        self.check()

    def show(self, pending: int = 0) -> None:
        """Reports the finished rows to the `watcher`: the charged rows minus the `pending` ones."""
        if self.watcher and time.monotonic() - self._shown_at >= _SECONDS_BETWEEN_UPDATES:
            self._shown_at = time.monotonic()
            self.watcher(self.rows - pending)

    @contextmanager
    def watched(self, watcher: Callable[[int], None]) -> Iterator[None]:
        """Calls `watcher` with the finished rows twice a second, even during one call of the game."""
        self.watcher, self._shown_at = watcher, time.monotonic()
        try:
            yield
        finally:
            self.watcher = None

    def check(self) -> None:
        """Raises `OverBudgetError` if the count is past the limit."""
        if self.limit is not None and self.rows > self.limit:
            raise OverBudgetError(f"it asked for {self.rows:,} model rows where {self.limit:,} are allowed")
