from dataclasses import replace

from torch import Tensor

from bones.explainers.base import Explainer, Task
from bones.networks.encode import split_encoder
from bones.networks.scores import Foreign


class WhiteBoxExplainer(Explainer):
    """Compares an instance with each background row through the network, without playing the game."""

    family = "neural"
    estimand = "proxy"


class Inputs:
    """What the differentiable part of the black box takes, and how that adds up into players.

    Nothing lies between two category codes, or between a number and a missing cell. So where the network
    starts by encoding its columns, `task` is about the rest of it.
    """

    def __init__(self, task: Task) -> None:
        self._encode, rest = split_encoder(task.blackbox.network)
        self.task = replace(
            task, blackbox=replace(task.blackbox, network=rest), background=self.of(task.background)
        )

    def of(self, rows: Tensor) -> Tensor:
        return rows if self._encode is None else self._encode(rows)

    def by_player(self, parts: Tensor) -> Tensor:
        """[..., inputs] -> [..., d]"""
        if self._encode is None:
            return parts
        sums = parts.new_zeros(*parts.shape[:-1], self.task.game.players)
        return sums.index_add_(-1, self._encode.owners, parts)

    def obstacle(self, name: str) -> str | None:
        if any(isinstance(module, Foreign) for module in self.task.blackbox.network.modules()):
            return f"{name} looks inside a torch model, and this black box is not one"
        if isinstance(self.task.train, Tensor) and self._encode is None and self.task.train.isnan().any():
            return f"{name} needs the difference between two cells, and some are missing"
        return None
