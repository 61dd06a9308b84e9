"""The interface of an explainer: its base class, its task and its estimate."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.index import SHAPLEY, Index
from bones.games.players import Players
from bones.games.terms import Terms, terms_of
from bones.models.dataset import LazyInstances
from bones.models.meter import Meter
from bones.models.model import Model
from bones.support.console import Report
from bones.support.errors import BonesError, as_list

if TYPE_CHECKING:
    from bones.explainers.budget import Budget

_MOST_COALITIONS = 10**7


@dataclass(frozen=True)
class Task:
    """Everything that an explainer may see. It is a copy, so an explainer cannot change the problem.

    Attributes:
        game: The value function. Its model rows are counted.
        blackbox: Maps whole instances [N, ...] to the game's output [N, C], with gradients. Its model rows
            are counted too.
        background: The background instances [b, ...].
        train: The training instances [n, ...]. Images are read from their files when they are indexed.
        budget: The number of whole coalitions allowed per instance.
        report: During `fit`, `report(step, steps, curves)` moves the progress bar and logs the curves. Its
            time is not counted.
        regions: The players of an image, and None for any other problem.
        spare_rows: The model rows allowed per instance beyond `budget`, which are fewer than a coalition's.
        categorical: The indices of a table's columns whose numbers are the codes of categories.
        background_weights: The weights [b] of the background's rows, which sum to 1, or None if they are
            equal.
        index: The index to estimate, which is one of the explainer's `supported_indices`.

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
    categorical: tuple[int, ...] = ()
    background_weights: Tensor | None = None
    index: Index = SHAPLEY

    @property
    def row_budget(self) -> int:
        """The model rows allowed per instance: `budget` times the game's components, plus `spare_rows`."""
        return self.budget * self.game.components + self.spare_rows

    @property
    def players(self) -> Players:
        """The players' names, and which inputs each one owns."""
        return self.game.named_players

    @property
    def terms(self) -> Terms:
        """The columns of the values. `terms.members[size]` holds the players [count, size] of that size's."""
        return terms_of(self.game.players, self.index.order)

    @property
    def device(self) -> torch.device:
        """The device of the game, the black box and the instances."""
        return self.background.device

    def metered(self, meter: Meter) -> "Task":
        """Returns a shallow copy of the task that charges another meter.

        Args:
            meter: The meter that counts the model rows of both `game` and `blackbox`.
        """
        return replace(self, game=self.game.metered(meter), blackbox=replace(self.blackbox, meter=meter))


@dataclass(frozen=True)
class Estimate:
    """An explainer's result for B instances and d players. With interactions, d is the number of terms.

    Attributes:
        values: The attributions [B, d].
        standard_errors: Their standard errors [B, d], if the method has them.
        pixels: Attributions [B, H, W] to an image's pixels, whose sums by region are the values.
        background_errors: The standard errors [B, d] that come from the background being a sample.
        at_cap: For a method with a tolerance, the instances [B] that ran out of budget before they met it.
        fell_back: For a neural method with a tolerance, the instances [B] that were explained by sampling
            with `rowwise`, and not by the network.
        distribution_errors: The standard errors [B, d] of fitting a distribution. BONES itself adds them.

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
    fell_back: Tensor | None = None
    distribution_errors: Tensor | None = None


@dataclass(frozen=True)
class Workload:
    """The size of a job, which is known before anything is trained.

    `exact_rows` is the cost of all instances' exact values, and `most_exact_rows` the modality's limit.
    `advice` is a sentence on what would make exact values affordable, if anything would.
    `budget` is in coalitions, and `asked` is the budget that the user gave, if that had another unit.
    """

    players: int
    components: int
    budget: int
    exact_rows: float
    most_exact_rows: float = math.inf
    advice: str = ""
    asked: "Budget | None" = None
    index: Index = SHAPLEY


@dataclass(frozen=True)
class TrainingWork:
    """What `fit` is expected to take on this machine.

    Its `rows` model rows take `row_seconds` in all, which includes the work of making labels from them.
    `stages` has the number of steps and the seconds of each run of an optimizer. `setting` scales the work.
    """

    rows: float
    row_seconds: float
    stages: tuple[tuple[int, float], ...]
    setting: str

    @property
    def seconds(self) -> float:
        return self.row_seconds + sum(seconds for _, seconds in self.stages)

    def share_done(self, rows: int, step: int) -> float:
        """Returns the share of the time that has passed after that many model rows and steps."""
        steps, seconds = np.cumsum([(0, 0), *self.stages], axis=0).T
        on_rows = self.row_seconds * min(1, rows / max(1, self.rows))
        return float(on_rows + np.interp(step, steps, seconds)) / self.seconds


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
    """`game` if the method converges to the game's exact values, else `proxy`."""

    supported_indices: Collection[str] = ("shapley",)
    """The names of the indices that the method estimates. A run of any other index is skipped."""

    uses_budget: ClassVar[bool] = True
    """Whether `task.budget` applies. If so the meter enforces it, and it is part of the method's name."""

    uses_global_state: ClassVar[bool] = True
    """Whether `explain` may use global state, such as torch's generator, or change the explainer.

    If so, a fitted explainer seeds torch for each call, and calls from several threads run one at a time.
    """

    enumerates: bool = False
    """Whether the method stops once it has evaluated every coalition, however large the budget is."""

    is_pretrained: bool = False
    """Whether a neural method learns nothing from the problem. Its run then logs no MLflow model."""

    supports_weights: ClassVar[bool] = False
    """Whether the method applies `game.component_weights` and `task.background_weights` to single rows.

    If not, a weighted game reaches it as the plain mean of scaled components, and it is skipped if it reads
    `task.background`.
    """

    check_settings: ClassVar[Mapping[str, Any]] = {}
    """Settings that make `fit` brief, for `bones check`, which calls it several times."""

    method_version: int | str = 1
    """It increases whenever a built-in's results change. A plug-in's version is the digest of its source."""

    def __init_subclass__(cls, **others: Any) -> None:
        """A class that replaces a working `explain` estimates Shapley values, unless it names its indices."""
        super().__init_subclass__(**others)
        inherited = next(vars(base)["explain"] for base in cls.__mro__[1:] if "explain" in vars(base))
        is_replaced = "explain" in vars(cls) and not hasattr(inherited, "__isabstractmethod__")
        if is_replaced and "supported_indices" not in vars(cls):
            cls.supported_indices = ("shapley",)

    def minimum_budget(self, players: int, components: int) -> int:
        """Returns the fewest coalitions per instance that the method needs.

        Args:
            players: The number of players.
            components: The model rows that one coalition costs.
        """
        return 1

    def minimum_rows(self, players: int, components: int) -> int:
        """Returns the fewest model rows per instance. This may be less than the cost of one coalition.

        Args:
            players: The number of players.
            components: The model rows that one coalition costs.
        """
        return self.minimum_budget(players, components) * components

    def most_coalitions(self, players: int) -> int:
        """Returns the most coalitions per instance that the method can evaluate.

        Args:
            players: The number of players.
        """
        return _MOST_COALITIONS

    def validate(self, workload: Workload) -> None:
        """Raises `BonesError` if the settings cannot work. It is called before any long work.

        A budget in model rows applies to all methods alike, so if it is too small the run is skipped instead.

        Args:
            workload: The numbers of players and components, the budget, and the cost of exact values.
        """
        if unsupported_index(self, workload.index):  # The run will be skipped, whatever its budget is.
            return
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
        needed = min(workload.budget, enumerated_rows(1, players)) if self.enumerates else workload.budget
        if needed > most:
            raise BonesError(
                f"budget={workload.asked.asked if workload.asked else workload.budget} is too large for "
                f"{type(self).__name__} on {players:,} players. The limit is {most:,} coalitions."
            )

    def unsupported(self, task: Task) -> str | None:
        """Returns why the method cannot explain this problem, or None. With a reason, the run is skipped.

        Args:
            task: The game, the black box and the data.
        """
        return None

    def expected_training(self, task: Task) -> TrainingWork | None:
        """Predicts the work of `fit` if it can, as by a short trial. That is neither timed nor counted.

        Args:
            task: The game, the black box and the data.
        """
        return None

    def fit(self, task: Task, rng: np.random.Generator) -> None:  # noqa: B027
        """Does the work that all instances share. It is timed as training.

        Args:
            task: The game, the black box and the data.
            rng: The source of all random numbers.
        """

    def trained_state(self) -> dict[str, Tensor]:
        """Returns what `fit` learnt, for saving. If it is empty, loading fits the explainer again."""
        return {}

    def restore_state(self, task: Task, state: Mapping[str, Tensor]) -> None:
        """Replaces `fit` on a new explainer with the same settings. It is needed only with a `trained_state`.

        Args:
            task: The game, the black box and the background. It may lack the training instances.
            state: What `trained_state` returned, on the CPU.
        """
        raise NotImplementedError(f"{type(self).__name__} has a state, but does not define restore_state.")

    def as_module(self) -> nn.Module | None:
        """Returns the fitted explainer as a torch module for export, or None if it is not one.

        The module maps instances [B, ...], the game's totals [B, C] and the classes [B] to a dict. It has the
        `values` [B, d], and may have `standard_errors` [B, d] and `needs_sampling` [B].
        """
        return None

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        """Returns the model rows that explaining will take, if known. They predict its time.

        Args:
            task: The game, the black box and the budget.
            x: All instances [n, ...] that will be explained.
        """
        if not self.uses_budget:
            return None
        every_coalition = enumerated_rows(task.game.components, task.game.players)
        return len(x) * (min(task.row_budget, every_coalition) if self.enumerates else task.row_budget)

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        """Returns the number of instances in each call of `explain`.

        Args:
            task: The game, the black box and the budget.
            rows_each: The model rows that the warm-up took for one instance.
        """
        return task.game.batch_size(rows_each)

    @abstractmethod
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate | Tensor:
        """Returns the attributions [B, d], or [B, terms] for interactions, as a tensor or an `Estimate`.

        Args:
            task: The game, the black box, the data and the budget.
            x: The instances [B, ...], on the task's device.
            target: The index of the class to explain for each instance, [B].
            rng: The source of all random numbers.
        """


def unsupported_index(explainer: Explainer, index: Index) -> str | None:
    """Returns why the explainer is skipped for this index, or None if it estimates it."""
    if index.name in (names := [name.lower() for name in as_list(explainer.supported_indices)]):
        return None
    return f"it does not estimate {index}, only {', '.join(names)}"
