"""Counts the model's work."""

from collections.abc import Callable
from dataclasses import dataclass, field

from bones.support.errors import BonesError


class OverBudgetError(BonesError):
    """More model rows were asked for than the meter's limit allows."""


@dataclass
class Meter:
    """Model rows spent. Work is charged before it is done, so nothing past `limit` is ever evaluated."""

    limit: int | None = None
    rows: int = 0
    watcher: Callable[[int], None] | None = field(default=None, compare=False, repr=False)

    def restart(self, limit: int | None = None) -> None:
        """Sets the count to zero, under a new limit."""
        self.rows, self.limit = 0, limit

    def charge(self, rows: int) -> None:
        """Counts model rows that are about to be evaluated."""
        self.show()
        self.rows += rows
        self.check()

    def show(self, pending: int = 0) -> None:
        """Tells the `watcher` how many rows are finished: all that were charged, less those `pending`."""
        if self.watcher:
            self.watcher(self.rows - pending)

    def check(self) -> None:
        """Raises `OverBudgetError` if the count is past the limit."""
        if self.limit is not None and self.rows > self.limit:
            raise OverBudgetError(f"it asked for {self.rows:,} model rows where {self.limit:,} are allowed")
