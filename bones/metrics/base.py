from abc import ABC, abstractmethod
from typing import ClassVar, Protocol

from torch import Tensor

from bones.games.game import Game


class Truth(Protocol):
    """The part of a problem that metrics read."""

    @property
    def reference(self) -> Tensor | None: ...
    @property
    def curve_game(self) -> Game: ...
    @property
    def x(self) -> Tensor: ...
    @property
    def target(self) -> Tensor: ...
    @property
    def seed(self) -> int: ...


class Metric(ABC):
    needs_reference: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, values: Tensor, problem: Truth) -> Tensor:
        """Attributions [B, d] -> scores [B], NaN for an instance where the metric is undefined."""
