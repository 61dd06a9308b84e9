"""What stands in for the players that a coalition leaves out. Each modality has rules of its own."""

import weakref
from abc import ABC, abstractmethod
from typing import Any, ClassVar

from torch import Tensor

from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.model import Model
from bones.games.players import Players
from bones.models.blackbox import BlackBox
from bones.problem.problem import Problem


class Removal(ABC):
    """One value of `game.removal`, for one `ModelPlan`, which calls these methods in their order here.

    The plan has its dataset and recipe from the start, its players and instances from `background` on, and
    its background after that. `auto` is the first of a plan's rules that has no unmet need.
    """

    name: ClassVar[str]

    def __init__(self, plan: Any) -> None:
        self.plan: Any = weakref.proxy(plan)  # A cycle would keep the networks alive after the job.

    def unmet_need(self) -> str | None:
        """What the rule needs and the plan lacks, if anything, to follow the words "it needs"."""
        return None

    @abstractmethod
    def background(self) -> Tensor:
        """What an instance is compared with: [b, ...]."""

    def components(self) -> int:
        """The model rows that one coalition will cost."""
        return 1

    def exact_rows(self) -> float:
        """The model rows that exact values will cost, as far as is known before there is a game."""
        return enumerated_rows(len(self.plan.x), len(self.plan.players)) * self.components()

    def prepare(self, blackbox: BlackBox) -> list[str]:
        """Trains what the rule needs beside the black box, and returns its digests."""
        return []

    @abstractmethod
    def game(self, model: Model, players: Players) -> Game:
        """The game for one output of the black box."""

    def facts(self, problem: Problem) -> dict[str, float]:
        """Metrics of how faithful the rule is."""
        return {}
