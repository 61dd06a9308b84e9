"""Tells the user when a slow model will make training long. Light to import."""

from abc import abstractmethod

from torch import Tensor

from bones.explainers.base import Explainer, Task
from bones.games.game import Game
from bones.games.speed import rows_per_second
from bones.support.console import duration, require_time, say

_FEWEST_ROWS, _FEWEST_SECONDS = 10_000, 30


class TrainsOnModelRows(Explainer):
    """An explainer that knows beforehand how much of the model's work its `fit` takes."""

    @abstractmethod
    def training_rows(self, game: Game) -> tuple[float, str]:
        """About how many model rows that is, and the setting that they are in proportion to."""


def announce_training(explainer: Explainer, task: Task) -> None:
    """Times the model, so it belongs before the clock starts."""
    if not isinstance(explainer, TrainsOnModelRows) or not isinstance(task.train, Tensor):
        return
    rows, setting = explainer.training_rows(task.game)
    if rows < _FEWEST_ROWS:
        return
    require_time("Training", seconds := rows / rows_per_second(task.game, task.train[:1]))
    if seconds >= _FEWEST_SECONDS:
        say(
            f"  Training asks for about {rows:,.0f} model rows, which take this model about "
            f"{duration(seconds)}. To shorten it, lower {setting} from {getattr(explainer, setting)}, with "
            f"settings={{'{setting}': ...}} in the library or explainer.{setting}=..."
        )
