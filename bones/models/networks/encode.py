"""Rows with text columns or missing cells, as inputs that a perceptron can take."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bones.models.networks.mlp import Standardise

_MOST_LEVELS = 64


def mean_imputed(sample: Tensor) -> Tensor:
    """Rows [n, d] with each missing cell at its column's mean."""
    return torch.where(sample.isnan(), sample.nanmean(0).nan_to_num(0), sample)


class ColumnEncoder(nn.Module):
    """[N, d] -> float32 [N, E]. Each output depends on one column, which `owners` [E] names.

    Numbers are standardised, a coded column becomes one indicator for each of its commonest levels, and a
    column with missing cells gets an indicator of that.
    """

    numbers: Tensor
    coded: Tensor
    levels: Tensor
    gaps: Tensor
    owners: Tensor

    def __init__(self, sample: Tensor, is_coded: Sequence[bool]) -> None:
        super().__init__()
        coded = [at for at, has_codes in enumerate(is_coded) if has_codes]
        pairs = [(at, level) for at in coded for level in _commonest(sample[:, at])]
        self.register_buffer("numbers", (~torch.tensor(is_coded)).nonzero()[:, 0])
        self.register_buffer("coded", torch.tensor([at for at, _ in pairs], dtype=torch.long))
        self.register_buffer("levels", torch.tensor([level for _, level in pairs], dtype=sample.dtype))
        self.register_buffer("gaps", sample.isnan().any(0).nonzero()[:, 0])
        self.register_buffer("owners", torch.cat([self.numbers, self.coded, self.gaps]))
        self.standardise = Standardise(mean_imputed(sample[:, self.numbers]))

    def forward(self, rows: Tensor) -> Tensor:
        numbers = self.standardise(rows[..., self.numbers]).nan_to_num(0)
        indicators = rows[..., self.coded] == self.levels, rows[..., self.gaps].isnan()
        return torch.cat([numbers, *indicators], dim=-1)


def _commonest(codes: Tensor) -> list[float]:
    levels, counts = codes[~codes.isnan()].unique(return_counts=True)
    return levels[counts.argsort(descending=True, stable=True)[:_MOST_LEVELS]].tolist()
