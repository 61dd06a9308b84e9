"""Removal by a surrogate, which stands in for the black box's mean given the kept columns."""

from torch import Tensor, nn

from bones.games.game import Game
from bones.games.model import Model


class SurrogateGame(Game):
    """`surrogate` maps (x, keep) to logits, which go through the same output as `model`'s.

    If they are `log_odds`, each class's probability is its own logit's sigmoid.
    """

    def __init__(
        self, model: Model, surrogate: nn.Module, players: int, classes: int, log_odds: bool = False
    ) -> None:
        super().__init__(players, classes)
        self.link = Tensor.sigmoid if log_odds and model.output == "probability" else model.link
        self.surrogate = surrogate

    def _evaluate(self, x: Tensor, keep: Tensor) -> Tensor:
        return self.link(self.surrogate(x[:, None], keep))
