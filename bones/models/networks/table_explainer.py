"""The network that neural explainers train on tables."""

import torch
from torch import Tensor, nn

from bones.models.networks.encode import mean_imputed
from bones.models.networks.mlp import Standardise, dense_layers


class QuantileRamps(nn.Module):
    """Encodes each column as ramps from -1 to 1 between its quantiles (Gorishniy et al., 2022).

    This piecewise linear encoding represents skewed and categorical columns better than standardisation.
    """

    starts: Tensor
    widths: Tensor
    columns: Tensor

    def __init__(self, sample: Tensor, ramps: int) -> None:
        super().__init__()
        edges = [_edges(column, ramps) for column in sample.T]
        self.register_buffer("starts", torch.cat([edge[:-1] for edge in edges]))
        self.register_buffer("widths", torch.cat([edge.diff() for edge in edges]))
        counts = torch.tensor([len(edge) - 1 for edge in edges], device=sample.device)
        self.register_buffer("columns", torch.repeat_interleave(counts))

    def forward(self, rows: Tensor) -> Tensor:
        return ((rows[:, self.columns] - self.starts) / self.widths).float().clamp(0, 1) * 2 - 1


def _edges(column: Tensor, ramps: int) -> Tensor:
    ordered = column.sort().values
    ranks = torch.linspace(0, len(ordered) - 1, ramps + 1, device=column.device).long()
    return ordered[ranks].unique()


class TableExplainer(nn.Module):
    """Maps rows [B, columns] and the game's totals [B, C] to unnormalised attributions [B, d, C]."""

    unit: Tensor
    gaps: Tensor

    def __init__(
        self, sample: Tensor, totals: Tensor, players: int, hidden: list[int], activation: type[nn.Module]
    ) -> None:
        super().__init__()
        self.shape = players, totals.shape[1]
        self.register_buffer("gaps", sample.isnan().any(0).nonzero()[:, 0])
        sample = mean_imputed(sample)
        self.standardise = Standardise(torch.cat([sample, totals], dim=1))
        self.ramps = QuantileRamps(sample, ramps=8)
        self.register_buffer("unit", totals.std(correction=0).float() / players**0.5)
        inputs = sample.shape[1] + totals.shape[1] + len(self.ramps.columns) + len(self.gaps)
        widths = [inputs, *hidden, players * totals.shape[1]]
        self.layers = nn.Sequential(*dense_layers(widths, activation))

    def forward(self, x: Tensor, totals: Tensor) -> Tensor:
        standardised = self.standardise(torch.cat([x, totals], dim=1))
        inputs = torch.cat([standardised, self.ramps(x), x[:, self.gaps].isnan()], dim=1)
        return self.unit * self.layers(inputs.nan_to_num(0)).unflatten(1, self.shape)
