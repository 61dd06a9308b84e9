"""The plan of a library call on texts or images, whose model, players and instances are all given."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from bones.games.enumeration import enumerated_rows
from bones.games.game import Game
from bones.games.masked import MaskedGame
from bones.games.players import Players
from bones.models.blackbox import BlackBox
from bones.models.dataset import Dataset
from bones.models.output import Output
from bones.problem.model_plan import ModelPlan

_MOST_EXACT_PLAYERS = 20


@dataclass(frozen=True)
class Instances(Dataset[Tensor]):
    """The instances to explain, as the validation split. A subclass names the modality.

    `sizes` has each one's number of players, unless all have every player.
    """

    players: Players
    sizes: tuple[int, ...]

    @property
    def digest(self) -> str:
        return ""


class InMemoryPlan(ModelPlan):
    """A subclass lists the removal rules. Nothing is drawn, and there is nothing to train on."""

    dataset_type: ClassVar[type[Instances]]
    dataset: Instances

    def choose_players(self) -> Players:
        if len(set(self.dataset.sizes)) > 1:
            self.sizes = torch.tensor(self.dataset.sizes)
        return self.dataset.players

    def choose_background(self) -> Tensor:
        raise NotImplementedError("The call gives the background.")

    def most_exact_rows(self) -> float:
        return enumerated_rows(len(self.x), _MOST_EXACT_PLAYERS)

    def advice(self) -> str:
        return f"Exact values of a text or an image take at most {_MOST_EXACT_PLAYERS} players."

    def _recipe(self, modality: str) -> Any:
        return self.spec.blackbox

    def _game(self, blackbox: BlackBox, output: Output) -> Game:
        if isinstance(game := super()._game(blackbox, output), MaskedGame):
            game.cache_values(self.x.to(self.spec.device))
        return game
