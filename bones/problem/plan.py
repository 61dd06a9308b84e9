"""A problem's specification, and its plan: the cheap half, which refuses invalid settings before training."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.explainers.budget import Budget
from bones.explainers.traditional.exact import MOST_EXACT_ROWS
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import least_rows, too_wide
from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.index import SHAPLEY, Index
from bones.games.marginal.game import MarginalGame
from bones.games.players import Players
from bones.games.terms import Terms, terms_of
from bones.models.blackbox import BlackBox, BlackBoxRecipe
from bones.models.dataset import LazyInstances, Loader, Source, Split
from bones.models.meter import Meter
from bones.models.output import OUTPUTS, VALUE, Output
from bones.models.user_models.recipes import OwnModel
from bones.problem.removal import Removal
from bones.problem.settings import GameSettings, ReferenceSettings, index_settings
from bones.support.discovery import modality_module, modality_names
from bones.support.errors import BonesError, not_known
from bones.support.runtime import CPU, stream

_DEFAULT_REMOVALS = ("auto", "marginal")


@dataclass(frozen=True)
class ProblemSpec:
    """Everything that defines a problem, as the command line, the library and `bones check` pass it.

    Attributes:
        source: A dataset's loader, a dataset in memory, or a plain game, which needs no `blackbox`.
        blackbox: A recipe, a `BlackBox` in memory, or a user's model.
        instances: The number of instances to draw from the validation split, or the instances themselves.
        background: The rows to use instead of a drawn background.
        use_cache: False for a model or a game in memory, which no cache key can identify.
        removal: A user's rule, which replaces `game.removal`.
        output: A user's output, which replaces `game.output`.
        code: A digest of the source files and the settings of that rule and that output.
        background_weights: Positive numbers [b] of any scale on the CPU, one for each row of `background`.
        hides_game: Whether explainers get marginal removal, and the problem's own game only scores them.
        plan_type: The plan of a library call, if it is not the modality's usual one.
    """

    source: Loader
    blackbox: BlackBoxRecipe | OwnModel | None = None
    instances: int | Split[Tensor] | None = None
    background: Tensor | None = None
    game: GameSettings = field(default_factory=GameSettings)
    reference: ReferenceSettings = field(default_factory=ReferenceSettings)
    seed: int = 0
    device: torch.device = CPU
    use_cache: bool = True
    removal: Removal | None = None
    output: Output | None = None
    code: str = ""
    background_weights: Tensor | None = None
    hides_game: bool = False
    plan_type: "type[Plan] | None" = None

    @property
    def has_background_errors(self) -> bool:
        """Whether the game's components can be taken for a random sample of the data.

        A user's imputations need not be one. Nor is a summary with weights, such as the centres of clusters.
        """
        return self.removal is None and self.background_weights is None

    @cached_property
    def plan(self) -> "Plan":
        """Loads the data and validates the settings. Nothing is trained."""
        game = self.game
        if self.output is not None:
            game = replace(game, output=_base_of(self.output))
        if self.removal is not None:
            _require_instance("removal", self.removal, Removal)
            game = replace(game, removal="auto")
        removal = game.removal
        # Only a rule that is not the default needs every modality to be imported.
        if removal not in _DEFAULT_REMOVALS and not any(removal in _rules(name) for name in modality_names()):
            known = {"auto", *(rule for name in modality_names() for rule in _rules(name))}
            advice = "Name a class of your own as in 'game.removal={_target_:module.Class}'."
            raise BonesError(f"{not_known('game.removal', removal, known)} {advice}")
        source = self.source.load(stream(self.seed, "split"))
        if (rules := _rules(source.modality)) and removal not in ("auto", *rules):
            other = next(name for name in modality_names() if removal in _rules(name))
            advice = f"On {source.modality}s use one of {', '.join(rules)}."
            raise BonesError(f"game.removal={removal} is for {other}s. {advice}")
        # The plan gets a copy, since a reference cycle would keep the data alive after the job.
        module: Any = modality_module(source.modality, "plan")
        return (self.plan_type or module.PLAN)(replace(self, game=game), source)


@dataclass(frozen=True)
class BuiltGame:
    """The result of `Plan.build`. `target` [n] holds each instance's class, and `key` identifies the game.

    `curve_game` removes players as `game` does, and returns the predicted probability or value.
    """

    game: Game
    curve_game: Game
    target: Tensor
    blackbox: BlackBox
    key: list[object]


class Plan(ABC):
    """A modality's interpretation of a `ProblemSpec`. Each modality's `plan.py` names a subclass `PLAN`.

    The subclass's constructor sets the attributes below, and then calls this one. `x` [n, ...] holds the
    instances. `background` and `train` are for explainers, and may be empty. `background_weights` [b] sum to
    1, or are None. `exact_rows` is the work of exact values, and `components` the work of one coalition, both
    in model rows.

    If the instances differ in their number of players, `sizes` [n] holds those numbers, and an instance has
    the first so many of `players`. `relevant` [n, d] marks the players that a dataset's labels point to.
    """

    removals: ClassVar[Sequence[type[Removal]]] = ()
    takes_groups: ClassVar[bool] = False
    usual_budget: ClassVar[int] = 128
    limits_time: ClassVar[bool] = True
    """Whether the library's `"auto"` fits its budget to a time, since each coalition may be a slow call."""

    players: Players
    x: Tensor
    background: Tensor
    background_weights: Tensor | None = None
    train: Tensor | LazyInstances
    exact_rows: float
    components: int = 1
    output: Output = VALUE
    sizes: Tensor | None = None
    relevant: Tensor | None = None

    def __init__(self, spec: ProblemSpec, source: Source) -> None:
        self.spec, self.source = spec, source
        if spec.game.groups and not self.takes_groups:
            raise BonesError("game.groups joins a table's columns, and this problem has none.")
        self.index.require_few_terms(len(self.players))
        if self.sizes is not None and (fewest := int(self.sizes.min())) < self.index.order:
            raise BonesError(f"An instance has only {fewest} player(s), which is too few for {self.index}.")
        self.term_names = self.terms.names(self.players.names)
        self.reference_mode = self.choose_reference()

    @cached_property
    def index(self) -> Index:
        """The index that is estimated."""
        return self.spec.game.chosen_index()

    @property
    def terms(self) -> Terms:
        """The columns of the values."""
        return terms_of(len(self.players), self.index.order)

    def set_sizes(self, sizes: Sequence[int], noun: str) -> None:
        """Sets the players, which are numbered under that `noun`, and the cost of enumerating them."""
        self.players = Players(tuple(f"{noun} {number}" for number in range(1, max(sizes) + 1)))
        self.sizes = torch.tensor(sizes) if min(sizes) < max(sizes) else None
        self.exact_rows = sum(enumerated_rows(1, size) for size in sizes)

    def of_size(self, size: int) -> "Plan":
        """Returns the plan of the instances that have that many players."""
        assert self.sizes is not None
        rows, part = self.sizes == size, copy(self)
        part.x, part.sizes, part.players = self.x[rows], None, Players(self.players.names[:size])
        part.relevant = None if self.relevant is None else self.relevant[rows, :size]
        part.term_names = part.terms.names(part.players.names)
        part.exact_rows = enumerated_rows(len(part.x), size)
        return part

    def counted_players(self, noun: str) -> str:
        """Returns the number of players or its range, as in "8 to 10 sources"."""
        return f"{'' if self.sizes is None else f'{int(self.sizes.min())} to '}{len(self.players)} {noun}s"

    @abstractmethod
    def build(self) -> BuiltGame:
        """Builds the game on the device, after training or loading what it needs."""

    @property
    def distribution_kind(self) -> str:
        """The kind of distribution behind a built game of conditional removal, or else nothing."""
        return ""

    def played(self, built: BuiltGame) -> BuiltGame:
        """Returns the game that explainers get, which is the problem's own unless the `spec` hides that."""
        return built

    def distribution_errors(self, built: BuiltGame, x: Tensor, target: Tensor) -> Tensor | None:
        """Returns the standard errors [n, terms] from fitting a distribution, if the game has a fit."""
        return None

    def task(self, built: BuiltGame, budget: int | str, components: Tensor | None = None) -> Task:
        """Returns a task with a new meter and copies of everything, optionally on some `components` [k]."""
        game, model = deepcopy((built.game, built.blackbox.model(self.output)))
        game = game if components is None else game.with_components(components)
        rows, weights = self.background, self.background_weights
        if isinstance(game, MarginalGame):
            rows, weights = game.background, game.component_weights
        background, train = rows.to(self.spec.device, copy=True), self.train.to(self.spec.device, copy=True)
        regions, asked = self.players if self.players.map_shape else None, Budget.of(budget)
        coalitions, spare = asked.coalitions(game.players, game.components), asked.spare_rows(game.components)
        task = Task(
            game, model, background, train, coalitions, regions=regions, spare_rows=spare, index=self.index
        )
        if weights is not None:
            task = replace(task, background_weights=weights.to(self.spec.device, copy=True))
        return task.metered(Meter())

    def most_exact_rows(self) -> float:
        """Returns the modality's limit on exact values, which also applies to the explainer `exact`."""
        return math.inf

    def workload(self, budget: int | str) -> Workload:
        """Returns the sizes that an explainer validates its settings against."""
        sizes, costs = (len(self.players), self.components), (self.exact_rows, self.most_exact_rows())
        if isinstance(budget, int):
            return Workload(*sizes, budget, *costs, self.advice(), index=self.index)
        asked = Budget.of(budget)
        return Workload(*sizes, asked.coalitions(*sizes), *costs, self.advice(), asked, self.index)

    def reference_sampler(self) -> tuple[Explainer, int | str]:
        """Returns the explainer and the budget for each of a sampled reference's two estimates."""
        return KernelSHAP() if self.index == SHAPLEY else RowWise(), self.spec.reference.budget

    def advice(self) -> str:
        """Returns a sentence that names the setting that would make exact values cheap, if there is one."""
        return ""

    def describe_game(self) -> list[str]:
        """Returns phrases for the `problem` tag."""
        return [self.counted_players("player")]

    def describe_cost(self) -> str:
        """Describes the cost of exact values, for an error message."""
        return f"{self.exact_rows:.2g} model rows"

    def settled_game(self) -> dict[str, Any]:
        """Returns the resolved values of the `game` settings that may be left to `auto` or null."""
        return index_settings(self.index)

    def params(self) -> dict[str, object]:
        """Returns the params that a run logs about the problem, in addition to its settings."""
        sizes = {"players": len(self.players), "components": self.components}
        return {**sizes, "reference_kind": self.reference_mode}

    def facts(self, built: BuiltGame, problem_id: str, reference: Tensor | None) -> dict[str, float]:
        """Returns quality metrics of the problem itself, such as the black box's accuracy."""
        return {}

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        """Returns the tensors or arrays that this modality adds to a run's `attributions.npz`."""
        return {}

    def choose_reference(self) -> str:
        """Returns `reference.mode`, with `auto` resolved by the cost of exact values."""
        reference, players = self.spec.reference, len(self.players)
        limit = reference.max_rows or min(MOST_EXACT_ROWS, self.most_exact_rows())
        if reference.mode == "exact" and self.exact_rows > limit:
            advice = f"Use reference.mode=sampled, or raise the limit. {self.advice()}".strip()
            raise BonesError(
                f"reference.mode=exact would take {self.describe_cost()}, over the limit "
                f"reference.max_rows={limit:g}. {advice}"
            )
        affordable = "exact" if self.exact_rows <= limit else "sampled"
        mode = affordable if reference.mode == "auto" else reference.mode
        if mode == "sampled" and (reason := too_wide(self.index, players)):
            raise BonesError(
                f"Exact values would take {self.describe_cost()}, and rowwise cannot sample a reference, "
                f"since {reason}. Use reference.mode=none, or fewer players. {self.advice()}".strip()
            )
        if mode == "sampled" and reference.budget < (minimum := least_rows(self.index, players)):
            fault = f"reference.budget={reference.budget} is too small for {players} players."
            raise BonesError(f"{fault} Use {minimum} or more.")
        return mode


def _rules(modality: str) -> list[str]:
    module = modality_module(modality, "plan")
    return [rule.name for rule in module.PLAN.removals] if module else []


def _base_of(output: Output) -> Any:
    """Validates a user's output, and returns the name of the built-in output that it transforms."""
    _require_instance("output", output, Output)
    if output.name in OUTPUTS and not output.is_built_in:
        raise BonesError(f"{type(output).__name__} has the name of the built-in output {output}. Rename it.")
    return output.origin.name


def _require_instance(key: str, given: object, kind: type) -> None:
    if not isinstance(given, kind):
        raise BonesError(f"The {key} must be an instance of a bones.{kind.__name__}, not {given!r}.")
