"""Distances from the reference, and Kendall's rank correlation with it."""

import torch
from torch import Tensor

from bones.metrics.base import Distance, ReferenceMetric

_SHARE_OF_REFERENCE, _SHARE_OF_BASE_VALUE = 1e-6, 2.5e-7
_MAX_SHARE_OF_REFERENCE, _FLOAT64_ROUNDING = 2.5e-4, 1e-13


def tie_tolerance(size: Tensor, empty: Tensor | None) -> Tensor:
    """Returns the largest difference that counts as rounding, for a reference of that `size`.

    A float32 model rounds its whole output, so a large base value `empty` blurs even small attributions.
    That allowance is capped, or a huge base value would make every estimate count as exact.
    """
    tolerance = _SHARE_OF_REFERENCE * size
    if empty is None:
        return tolerance
    blur = (_SHARE_OF_BASE_VALUE * empty.abs()).minimum(_MAX_SHARE_OF_REFERENCE * size)
    return tolerance.maximum(blur).maximum(_FLOAT64_ROUNDING * empty.abs())


class L1(Distance):
    """The sum of absolute differences."""

    power, precedence, meaning = 1, 1, "sum of absolute errors"


class L2(Distance):
    """The sum of squared differences, without a square root."""

    power, precedence, meaning = 2, 2, "sum of squared errors"


class NMSE(ReferenceMetric):
    """The squared error divided by the reference's squared norm. It is undefined where that is zero."""

    precedence, meaning = 2, "squared error over the true values' squared norm"

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        size = reference.norm(dim=1)
        ratio = ((values - reference) / size[:, None]).square().sum(1)
        return ratio.masked_fill(size <= _FLOAT64_ROUNDING * (0 if empty is None else empty.abs()), torch.nan)


class Kendall(ReferenceMetric):
    """Kendall's tau-b of the signed values, with ties up to rounding. It is undefined for constant values."""

    best, decimals, precedence, version = "high", 3, 5, 2
    meaning = "agreement on the players' order, from -1 to 1"

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        tolerances = tie_tolerance(reference.abs().sum(1), empty)
        return torch.stack([_tau_b(*each) for each in zip(values, reference, tolerances, strict=True)])


def _tau_b(values: Tensor, reference: Tensor, tolerance: Tensor) -> Tensor:
    gaps = (side[:, None] - side for side in (values, reference))
    first, second = (gap.sign() * (gap.abs() > tolerance) for gap in gaps)
    return (first * second).sum() / (first.abs().sum() * second.abs().sum()).sqrt()
