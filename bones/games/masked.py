"""A game whose network takes the coalition as an input: a surrogate, or a model that masks its inputs."""

from torch import Tensor

from bones.games.game import Game
from bones.games.players import Players
from bones.models.model import Model


class MaskedGame(Game, classwise=True):
    """The network of `model` maps instances [B, 1, ...] and coalitions [B, M, d] to its scores [B, M, C]."""

    def __init__(self, model: Model, players: Players, classes: int) -> None:
        super().__init__(players, classes)
        self._model = model

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return self._model.output(self._model.network(x[:, None], keep), self._model.link)
