"""The surrogate network for tables, which predicts from a subset of the columns."""

import torch
from torch import Tensor, nn

from bones.models.networks.encode import mean_imputed
from bones.models.networks.mlp import Standardise, dense_layers


class TableSurrogate(nn.Module):
    """Maps rows [..., columns] and coalitions [..., d] to logits [..., C].

    `owners` holds each column's player. Inputs and outputs are scaled by the statistics of a `sample` of rows
    [n, columns] and of their `logits` [n, C].
    """

    level: Tensor
    unit: Tensor
    owners: Tensor

    def __init__(self, sample: Tensor, logits: Tensor, owners: Tensor, width: int = 128) -> None:
        super().__init__()
        classes = logits.shape[1]
        self.register_buffer("level", logits.mean(0).float())
        self.register_buffer("unit", logits.std(0, correction=0).mean().float())
        self.register_buffer("owners", owners, persistent=False)
        self.standardise = Standardise(mean_imputed(sample))
        self.layers = nn.Sequential(*dense_layers([2 * sample.shape[1], width, width, classes], nn.SiLU))

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        keep = keep[..., self.owners]
        inputs = torch.cat([self.standardise(x).nan_to_num(0) * keep, keep * (1 - 2.0 * x.isnan())], dim=-1)
        return self.level + self.unit * self.layers(inputs)
