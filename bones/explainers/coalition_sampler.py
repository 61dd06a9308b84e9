"""What the samplers of whole coalitions share: they may be given a sample of the background."""

from dataclasses import replace

from bones.explainers.base import Explainer, Workload
from bones.support.schema import Count, check_value

_MOST_CELLS = 10**8


class CoalitionSampler(Explainer):
    """A coalition costs a model row for each background row, so a large background leaves it few.

    With `background_rows`, a run draws that many, and the method plays the game on those. It is still
    scored against the whole game. This is no dataclass, so that a user's subclass may be a frozen one.
    """

    background_rows: Count | None = None

    def __init__(self, *, background_rows: Count | None = None) -> None:
        check_value("explainer.background_rows", background_rows, Count | None)
        self.background_rows = background_rows

    def most_coalitions(self, players: int) -> int:
        """A regression holds all coalitions of an instance at once, at about 20 bytes for each player."""
        most = super().most_coalitions(players)
        return min(most, _MOST_CELLS // players) if self.enumerates else most

    def validate(self, workload: Workload) -> None:
        components = min(workload.components, self.background_rows or workload.components)
        super().validate(replace(workload, components=components))
