"""A game that one network plays whole: a surrogate, or a model that hides the removed inputs itself."""

from torch import Tensor

from bones.games.game import Game
from bones.games.model import Model
from bones.games.players import Players


class MaskedGame(Game):
    """The network of `model` maps instances [B, 1, ...] and coalitions [B, M, d] to its scores [B, M, C]."""

    def __init__(self, model: Model, players: Players, classes: int) -> None:
        super().__init__(players, classes)
        self._model = model

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return self._model.link(self._model.network(x[:, None], keep), self._model.output)
