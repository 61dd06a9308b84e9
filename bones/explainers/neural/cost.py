"""Warns the user when a slow model will make training long. It does not import Lightning."""

from abc import abstractmethod

from torch import Tensor

from bones.explainers.base import Explainer, Task
from bones.games.game import Game
from bones.games.speed import rows_per_second
from bones.support.console import duration, require_time, say

_FEWEST_ROWS, _FEWEST_SECONDS = 10_000, 30


class TrainsOnModelRows(Explainer):
    """An explainer that knows in advance how many model rows its `fit` evaluates."""

    @abstractmethod
    def training_rows(self, game: Game) -> tuple[float, str]:
        """Returns the approximate number of model rows, and the name of the setting that scales it."""


def announce_training(explainer: Explainer, task: Task) -> None:
    """Prints the expected training time if it is long. It times the model, so call it off the clock."""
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
