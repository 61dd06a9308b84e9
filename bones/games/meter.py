"""Counts the model's work."""

from dataclasses import dataclass

from bones.errors import BonesError


class OverBudgetError(BonesError):
    """More model rows were asked for than the meter's limit allows."""


@dataclass
class Meter:
    """Model rows spent. Work is charged before it is done, so nothing past `limit` is ever evaluated."""

    limit: int | None = None
    rows: int = 0

    def restart(self, limit: int | None = None) -> None:
        """Sets the count to zero, under a new limit."""
        self.rows, self.limit = 0, limit

    def charge(self, rows: int) -> None:
        """Counts model rows that are about to be evaluated."""
        self.rows += rows
        self.check()

    def check(self) -> None:
        """Raises `OverBudgetError` if the count is past the limit."""
        if self.limit is not None and self.rows > self.limit:
            raise OverBudgetError(f"it asked for {self.rows:,} model rows where {self.limit:,} are allowed")
