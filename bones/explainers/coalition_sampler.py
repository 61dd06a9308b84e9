"""The base class of estimators that sample whole coalitions."""

from dataclasses import replace

from bones.explainers.base import Explainer, Workload

_MOST_CELLS = 10**8


class CoalitionSampler(Explainer):
    """An estimator that evaluates each coalition against the whole background.

    A coalition costs one model row per background row, so a large background leaves few coalitions. With
    `background_rows`, a run samples that many rows and the estimator uses the game on those rows. It is still
    scored against the whole game. This class is not a dataclass, so that a user's subclass can be a frozen
    one.
    """

    background_rows: int | None = None

    def __init__(self, *, background_rows: int | None = None) -> None:
        if background_rows is not None:  # At its defaults a sampler needs torch alone, and not pydantic.
            from bones.support.schema import Count, check_value

            check_value("explainer.background_rows", background_rows, Count)
        self.background_rows = background_rows

    def most_coalitions(self, players: int) -> int:
        """Limits the budget, since a regression holds all coalitions at about 20 bytes per player."""
        most = super().most_coalitions(players)
        return min(most, _MOST_CELLS // players) if self.enumerates else most

    def validate(self, workload: Workload) -> None:
        components = min(workload.components, self.background_rows or workload.components)
        super().validate(replace(workload, components=components))
