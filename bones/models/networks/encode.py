"""Encodes rows with categorical columns or missing values as inputs for an MLP."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from bones.models.networks.mlp import Standardise

_MAX_LEVELS = 64


def mean_imputed(sample: Tensor) -> Tensor:
    """Replaces each missing value in `sample` [n, d] with its column's mean."""
    return torch.where(sample.isnan(), sample.nanmean(0).nan_to_num(0), sample)


class ColumnEncoder(nn.Module):
    """Maps rows [N, d] to float32 features [N, E]. `owners` [E] holds the column behind each feature.

    Numeric columns are standardised. A categorical column is one-hot encoded over its most frequent levels. A
    column with missing values gets a missing-value indicator.
    """

    numbers: Tensor
    coded: Tensor
    levels: Tensor
    gaps: Tensor
    owners: Tensor

    def __init__(self, sample: Tensor, is_coded: Sequence[bool]) -> None:
        super().__init__()
        coded = [index for index, has_codes in enumerate(is_coded) if has_codes]
        pairs = [(index, level) for index in coded for level in _most_frequent(sample[:, index])]
        self.register_buffer("numbers", (~torch.tensor(is_coded)).nonzero()[:, 0])
        self.register_buffer("coded", torch.tensor([index for index, _ in pairs], dtype=torch.long))
        self.register_buffer("levels", torch.tensor([level for _, level in pairs], dtype=sample.dtype))
        self.register_buffer("gaps", sample.isnan().any(0).nonzero()[:, 0])
        self.register_buffer("owners", torch.cat([self.numbers, self.coded, self.gaps]))
        self.standardise = Standardise(mean_imputed(sample[:, self.numbers]))

    def forward(self, rows: Tensor) -> Tensor:
        numbers = self.standardise(rows[..., self.numbers]).nan_to_num(0)
        indicators = rows[..., self.coded] == self.levels, rows[..., self.gaps].isnan()
        return torch.cat([numbers, *indicators], dim=-1)


def _most_frequent(codes: Tensor) -> list[float]:
    levels, counts = codes[~codes.isnan()].unique(return_counts=True)
    return levels[counts.argsort(descending=True, stable=True)[:_MAX_LEVELS]].tolist()
