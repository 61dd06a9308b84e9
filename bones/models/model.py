"""The black box as a game sees it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from bones.games.meter import Meter
from bones.games.players import Groups, Players
from bones.models.networks.encode import ColumnEncoder
from bones.models.networks.link import Link
from bones.models.networks.mlp import Layers, affine_layers
from bones.models.trees.model import TreeModel


@dataclass(frozen=True)
class Model:
    """One `output` of a network, through its `link`. Calls are differentiable, and every row is counted.

    `trees` return what the network does, if it is made of them.
    """

    network: nn.Module
    output: str = "probability"
    meter: Meter = field(default_factory=Meter)
    link: Link = field(default_factory=Link)
    trees: TreeModel | None = None

    def __call__(self, rows: Tensor) -> Tensor:
        """[N, ...] -> [N, C]"""
        self.meter.charge(len(rows))
        returned = self.network(rows)
        return self.link(returned[:, None] if returned.ndim == 1 else returned, self.output)

    def split_encoder(self, players: Players) -> tuple[Callable[[Tensor], Tensor], "Model", Players]:
        """The network's encoding of columns, the model after it, and the players of the encoded inputs.

        A network that does not start with a `ColumnEncoder` is left whole, behind the identity.
        """
        network = self.network
        if type(network) is nn.Sequential and len(network) and type(encoder := network[0]) is ColumnEncoder:
            members = players.owners()[encoder.owners.cpu()]
            return encoder, replace(self, network=network[1:]), Groups(players.names, tuple(members.tolist()))
        return nn.Identity(), self, players

    def affine_layers(self) -> Layers | None:
        """A ReLU perceptron's layers, which end in the output or in logits whose softmax it is; else None."""
        if not self.link.is_linear("logit") or (layers := affine_layers(self.network)) is None:
            return None
        weight, bias = layers.pop()
        if self.link.single:
            half = 0.5 if self.output == "probability" else 1
            weight, bias = torch.cat([-weight, weight]) * half, torch.cat([-bias, bias]) * half
        order = list(self.link.order or range(len(bias)))
        return [*layers, (weight[order], bias[order])]
