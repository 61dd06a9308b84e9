"""In plain torch, a block at a time. It runs anywhere."""

from collections.abc import Callable

import torch
from torch import Tensor

from bones.games.chunks import tiles
from bones.models.networks.linear import fast_linear
from bones.models.networks.mlp import Layers

Kernel = Callable[[Tensor, Tensor, Tensor], Tensor]


class TorchBlocks:
    """The kernel in plain torch, on about `rows` model rows at a time."""

    def __init__(self, layers: Layers, rows: int) -> None:
        self.layers, self.rows = layers, rows

    def __call__(self, inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
        *hidden, (last_weight, last_bias) = self.layers
        (games, each, width), columns = biases.shape, inputs.shape[2]
        owners = torch.arange(games, device=inputs.device) // (games // len(inputs))
        logits = inputs.new_empty(games, each, len(last_bias), columns)
        for chosen, part in tiles(games, columns, self.rows):
            sums = inputs[:, :, part][owners[chosen]].mT @ weights[chosen]
            for within, shifts in tiles(len(sums), each, self.rows // sums.shape[1]):
                first = sums[within, None] + biases[chosen][within, shifts, None]
                units = first.relu_().view(-1, width)
                for weight, bias in hidden:
                    units = fast_linear(units, weight, bias, relu=True)
                # Transposed: a product with few columns runs on one thread.
                last = fast_linear(last_weight, units) + last_bias[:, None]
                logits[chosen][within, shifts, :, part] = last.view(-1, *first.shape[:3]).movedim(0, 2)
        return logits
