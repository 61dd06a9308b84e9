"""What an explainer is, what it is given and what it returns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bones.explainers.budget import Budget
from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.meter import Meter
from bones.games.model import Model
from bones.games.players import Players
from bones.models.dataset import LazyInstances
from bones.support.console import Report
from bones.support.errors import BonesError

_MOST_COALITIONS = 10**7


@dataclass(frozen=True)
class Task:
    """All that an explainer may see. Work done through `game` and `blackbox` is counted.

    `blackbox` maps whole rows to the game's output, differentiably. `background` is [b, ...] and `train`
    [n, ...]. `budget` is the whole coalitions allowed per instance, and `row_budget` the model rows. During
    `fit`, `report(step, steps, curves)` moves the progress bar and logs the curves, off the clock. On images
    `regions` are the players, and `train` reads its files when it is indexed. Everything here is a copy, so
    the problem cannot be changed.

    Examples:
        >>> import bones, torch
        >>> class Alone(bones.Explainer):
        ...     def explain(self, task, x, target, rng):
        ...         each = torch.eye(task.game.players, dtype=torch.bool, device=task.device)
        ...         return task.game.worth(x, each.expand(len(x), -1, -1), target)
        >>> bones.explain(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], Alone()).values.to_numpy()
        array([[1., 2.]])
    """

    game: Game
    blackbox: Model
    background: Tensor
    train: Tensor | LazyInstances
    budget: int
    report: Report = lambda step, steps, curves: None
    regions: Players | None = None
    spare_rows: int = 0

    @property
    def row_budget(self) -> int:
        """The model rows allowed per instance: those of `budget`, and `spare_rows` too few for one more."""
        return self.budget * self.game.components + self.spare_rows

    @property
    def players(self) -> Players:
        """The players' names, and which inputs each one owns."""
        return self.game.named_players

    @property
    def device(self) -> torch.device:
        """Where the game, the black box and the instances are."""
        return self.background.device

    def metered(self, meter: Meter) -> "Task":
        """The same task, with `game` and `blackbox` both charging `meter`."""
        return replace(self, game=self.game.metered(meter), blackbox=replace(self.blackbox, meter=meter))


@dataclass(frozen=True)
class Estimate:
    """Attributions [B, d], with their standard errors [B, d] where the method has them.

    A method that attributes to pixels also gives `pixels` [B, H, W], whose sums by region are the values.
    `background_errors` [B, d] are the standard errors that come from the background's being a sample.
    A method that samples to a tolerance marks in `at_cap` [B] the instances that were not shown to meet it.

    Examples:
        >>> import bones, torch
        >>> samples = torch.tensor([[[1.0, 4.0], [3.0, 4.0]]])
        >>> bones.Estimate(samples.mean(1), samples.std(1) / 2**0.5).standard_errors
        tensor([[1., 0.]])
    """

    values: Tensor
    standard_errors: Tensor | None = None
    pixels: Tensor | None = None
    background_errors: Tensor | None = None
    at_cap: Tensor | None = None


@dataclass(frozen=True)
class Workload:
    """The size of a job, which is known before anything is trained.

    `exact_rows` is the cost of all instances' exact values, and `most_exact_rows` the modality's limit.
    `advice` is a sentence on what would make exact values affordable, if anything would.
    `budget` is in coalitions, and `asked` is the same as the user gave it, if that was in another unit.
    """

    players: int
    components: int
    budget: int
    exact_rows: float
    most_exact_rows: float = math.inf
    advice: str = ""
    asked: Budget | None = None


class Explainer(ABC):
    """A Shapley value estimator. Only `explain` is required; settings are the constructor's arguments.

    A run calls `validate`, `unsupported` and `fit` once each. Then it calls `explain` on one row to warm up,
    and on the instances in batches.

    Examples:
        >>> import bones
        >>> class EqualShares(bones.Explainer):
        ...     estimand = "proxy"
        ...     def explain(self, task, x, target, rng):
        ...         players = task.game.players
        ...         return task.game.total(x, target)[:, None].repeat(1, players) / players
        >>> bones.explain(lambda rows: rows.sum(1), [[1, 2]], [[0, 0]], EqualShares()).values.to_numpy()
        array([[1.5, 1.5]])
    """

    family: ClassVar[str] = "traditional"
    """`traditional`, `neural` or `control`."""

    estimand: ClassVar[str] = "game"
    """`game` if the method converges to the game's Shapley values, else `proxy`."""

    uses_budget: ClassVar[bool] = True
    """Whether `task.budget` applies. If so the meter enforces it, and it is part of the method's name."""

    enumerates: bool = False
    """Whether it stops once it has played every coalition, however large the budget is."""

    check_settings: ClassVar[Mapping[str, Any]] = {}
    """Settings that make `fit` brief, for `bones check`, which calls it several times."""

    method_version: int | str = 1
    """Raised whenever a built-in's results change. A plug-in's version is the digest of its source."""

    def minimum_budget(self, players: int, components: int) -> int:
        """The fewest coalitions per instance that the method can work with."""
        return 1

    def minimum_rows(self, players: int, components: int) -> int:
        """The same in model rows. A method that spends `task.row_budget` may need less than a coalition."""
        return self.minimum_budget(players, components) * components

    def most_coalitions(self, players: int) -> int:
        """The largest budget that it takes, unless it `enumerates` all coalitions within that."""
        return _MOST_COALITIONS

    def validate(self, workload: Workload) -> None:
        """Raises `BonesError` if the user's settings cannot work. Called before any long work.

        A budget in model rows is meant to bind all methods alike, so one that it starves is skipped instead.
        """
        if self.uses_budget:
            self._require_within_limits(workload)
        minimum = self.minimum_budget(workload.players, workload.components)
        is_in_rows = workload.asked is not None and workload.asked.unit == "rows"
        if self.uses_budget and workload.budget < minimum and not is_in_rows:
            asked = f"{workload.asked.asked} ({workload.budget} coalitions)" if workload.asked else ""
            name = type(self).__name__
            raise BonesError(
                f"budget={asked or workload.budget} is too small for {name} on {workload.players} "
                f"players, which would leave the estimate underdetermined. Use budget={minimum} or more."
            )

    def _require_within_limits(self, workload: Workload) -> None:
        players, most = workload.players, self.most_coalitions(workload.players)
        played = min(workload.budget, enumerated_rows(1, players)) if self.enumerates else workload.budget
        if played > most:
            raise BonesError(
                f"budget={workload.asked.asked if workload.asked else workload.budget} is too large for "
                f"{type(self).__name__} on {players:,} players. The limit is {most:,} coalitions."
            )

    def unsupported(self, task: Task) -> str | None:
        """Why this black box or game is beyond the method, if it is. The run is then recorded as skipped."""
        return None

    def fit(self, task: Task, rng: np.random.Generator) -> None:  # noqa: B027
        """Work that is done once, timed as training."""

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        """The model rows that explaining all of `x` will take, if known. They give its expected time."""
        if not self.uses_budget:
            return None
        every_coalition = (
            enumerated_rows(task.game.components, task.game.players) if self.enumerates else math.inf
        )
        return len(x) * min(task.row_budget, every_coalition)

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        """The size of a batch, given the model rows that the warm-up took."""
        return task.game.batch_size(rows_each)

    @abstractmethod
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate | Tensor:
        """Attributions [B, d] of instances `x` [B, ...] for their classes `target` [B]."""
