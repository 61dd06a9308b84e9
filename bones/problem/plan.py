"""The cheap half of a problem: its players, its instances and what it will cost. Bad settings stop here."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Workload
from bones.explainers.budget import Budget
from bones.explainers.traditional.exact import MOST_EXACT_ROWS
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.game import Game
from bones.games.players import Players
from bones.models.blackbox import BlackBox
from bones.models.dataset import LazyInstances, Source
from bones.problem.spec import ProblemSpec
from bones.support.errors import BonesError

if TYPE_CHECKING:
    from bones.problem.problem import Problem
    from bones.problem.removal import Removal


@dataclass(frozen=True)
class BuiltGame:
    """What a plan builds. `target` [n] is each instance's class, and `key` all that decides the game.

    `curve_game` removes players as `game` does, and gives probabilities where `game` gives logits.
    """

    game: Game
    curve_game: Game
    target: Tensor
    blackbox: BlackBox
    key: list[object]


class Plan(ABC):
    """What a modality makes of a specification. Its folder's `plan.py` names a subclass as `PLAN`.

    The subclass's constructor sets the attributes below, and then calls this one. `x` [n, ...] are the
    instances. `background` and `train` are for explainers, and may be empty. `exact_rows` is the work of
    exact values, and `components` that of a coalition, both in model rows.
    """

    removals: ClassVar[Sequence[type["Removal"]]] = ()
    takes_groups: ClassVar[bool] = False

    players: Players
    x: Tensor
    background: Tensor
    train: Tensor | LazyInstances
    exact_rows: float
    components: int = 1
    output: str = "value"

    def __init__(self, spec: ProblemSpec, source: Source) -> None:
        self.spec, self.source = spec, source
        if spec.game.groups and not self.takes_groups:
            raise BonesError("game.groups joins a table's columns, and this problem has none.")
        self.reference_mode = self.choose_reference()

    @abstractmethod
    def build(self) -> BuiltGame:
        """Trains what the game needs, or takes it from the cache, and builds it on the device."""

    def most_exact_rows(self) -> float:
        """The modality's own limit on exact values, which binds the explainer `exact` too."""
        return math.inf

    def workload(self, budget: int | str) -> Workload:
        """What an explainer's settings are checked against. It has the `budget` in coalitions."""
        sizes, costs = (len(self.players), self.components), (self.exact_rows, self.most_exact_rows())
        if isinstance(budget, int):
            return Workload(*sizes, budget, *costs, self.advice())
        asked = Budget.of(budget)
        return Workload(*sizes, asked.coalitions(*sizes), *costs, self.advice(), asked)

    def reference_sampler(self) -> tuple[Explainer, int | str]:
        """What makes each of a sampled reference's two estimates, and its budget."""
        return KernelSHAP(), self.spec.reference.budget

    def advice(self) -> str:
        """A sentence on the setting that would make exact values cheap, if there is one."""
        return ""

    def describe_game(self) -> list[str]:
        """Phrases for the `problem` tag."""
        return [f"{len(self.players)} players"]

    def describe_cost(self) -> str:
        """What exact values would take, for a refusal."""
        return f"{self.exact_rows:.2g} model rows"

    def settled_game(self) -> dict[str, Any]:
        """The `game` settings that were left open, as they came out."""
        return {}

    def params(self) -> dict[str, object]:
        """What a run records of the problem, beside its settings."""
        sizes = {"players": len(self.players), "components": self.components}
        return {**sizes, "reference_kind": self.reference_mode}

    def facts(self, problem: "Problem") -> dict[str, float]:
        """Metrics of how good the problem's own parts are."""
        return {}

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        """The tensors or arrays that this modality adds to a run's `attributions.npz`."""
        return {}

    def choose_reference(self) -> str:
        """`reference.mode`, with `auto` settled by the cost of exact values."""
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
        if mode == "sampled" and reference.budget < (minimum := KernelSHAP().minimum_budget(players, 1)):
            fault = f"reference.budget={reference.budget} is too small for {players} players."
            raise BonesError(f"{fault} Use {minimum} or more.")
        return mode
