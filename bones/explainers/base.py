"""What an explainer is, what it is given and what it returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bones.data.images import Images
from bones.errors import BonesError
from bones.games.game import Game
from bones.games.meter import Meter
from bones.games.model import Model
from bones.games.regions import Regions


@dataclass(frozen=True)
class Task:
    """All that an explainer may see. Work done through `game` and `blackbox` is counted.

    `blackbox` maps whole rows to the game's output, differentiably. `background` is [b, ...] and `train`
    [n, ...]. `budget` is the coalitions allowed per instance. During `fit`, `report(step, steps, curves)`
    moves the progress bar and logs the curves, off the clock. On images `regions` are the players, and
    `train` reads its files when it is indexed.
    """

    game: Game
    blackbox: Model
    background: Tensor
    train: Tensor | Images
    budget: int
    report: Callable[[int, int, dict[str, float]], None] = lambda step, steps, curves: None
    regions: Regions | None = None

    @property
    def device(self) -> torch.device:
        return self.background.device

    def metered(self, meter: Meter) -> "Task":
        """The same task, with `game` and `blackbox` both charging `meter`."""
        return replace(self, game=self.game.metered(meter), blackbox=replace(self.blackbox, meter=meter))


@dataclass(frozen=True)
class Estimate:
    """Attributions [B, d], with their standard errors [B, d] where the method has them.

    A method that attributes to pixels also gives `pixels` [B, H, W], whose sums by region are the values.
    """

    values: Tensor
    standard_errors: Tensor | None = None
    pixels: Tensor | None = None


@dataclass(frozen=True)
class Workload:
    """The size of a job, which is known before anything is trained."""

    players: int
    components: int
    budget: int
    exact_rows: float
    most_exact_rows: float = math.inf


class Explainer(ABC):
    """A Shapley value estimator. Only `explain` is required; settings are the constructor's arguments."""

    family: ClassVar[str] = "traditional"
    """`traditional`, `neural` or `control`."""

    estimand: ClassVar[str] = "game"
    """`game` if the method converges to the game's Shapley values, else `proxy`."""

    uses_budget: ClassVar[bool] = True
    """Whether `task.budget` applies. If so the meter enforces it, and it is part of the method's name."""

    check_settings: ClassVar[Mapping[str, Any]] = {}
    """Settings that make `fit` brief, for `bones check`, which calls it several times."""

    def minimum_budget(self, players: int, components: int) -> int:
        return 1

    def validate(self, workload: Workload) -> None:
        """Raises `BonesError` if the user's settings cannot work. Called before any long work."""
        minimum = self.minimum_budget(workload.players, workload.components)
        if self.uses_budget and workload.budget < minimum:
            raise BonesError(
                f"budget={workload.budget} is too small for {type(self).__name__} on {workload.players} "
                f"players, which would leave the estimate underdetermined. Use budget={minimum} or more."
            )

    def unsupported(self, task: Task) -> str | None:
        """Why this black box or game is beyond the method, if it is. The run is then recorded as skipped."""
        return None

    def fit(self, task: Task, rng: np.random.Generator) -> None:  # noqa: B027
        """Work that is done once, timed as training."""

    @abstractmethod
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate | Tensor:
        """Attributions [B, d] of instances `x` [B, ...] for their classes `target` [B]."""
