"""Agreement with the reference."""

import torch
from torch import Tensor

from bones.metrics.base import Distance, ReferenceMetric

_SHARE_OF_REFERENCE, _SHARE_OF_BASE_VALUE = 1e-6, 2.5e-7
_MOST_SHARE_OF_REFERENCE, _FLOAT64_ROUNDING = 2.5e-4, 1e-13


def tie_tolerance(size: Tensor, empty: Tensor | None) -> Tensor:
    """The largest difference that is taken for rounding, for a reference of that `size`.

    A float32 model rounds its whole output, so a large base value `empty` blurs even small attributions.
    That allowance has a cap, or beside a huge base value every estimate would pass for exact.
    """
    tolerance = _SHARE_OF_REFERENCE * size
    if empty is None:
        return tolerance
    blur = (_SHARE_OF_BASE_VALUE * empty.abs()).minimum(_MOST_SHARE_OF_REFERENCE * size)
    return tolerance.maximum(blur).maximum(_FLOAT64_ROUNDING * empty.abs())


class L1(Distance):
    """The sum of absolute differences."""

    power, precedence = 1, 1


class L2(Distance):
    """The sum of squared differences, with no root."""

    power, precedence = 2, 2


class NMSE(ReferenceMetric):
    """The squared errors' sum over the sum of the reference's squares. Undefined where that is zero."""

    precedence = 2

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        size = reference.norm(dim=1)
        ratio = ((values - reference) / size[:, None]).square().sum(1)
        return ratio.masked_fill(size <= _FLOAT64_ROUNDING * (0 if empty is None else empty.abs()), torch.nan)


class Kendall(ReferenceMetric):
    """Tau-b between the signed values, with rounding as ties. Undefined where either side is constant."""

    best, decimals, precedence, version = "high", 3, 5, 2

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        tolerances = tie_tolerance(reference.abs().sum(1), empty)
        return torch.stack([_tau_b(*each) for each in zip(values, reference, tolerances, strict=True)])


def _tau_b(values: Tensor, reference: Tensor, tolerance: Tensor) -> Tensor:
    gaps = (side[:, None] - side for side in (values, reference))
    first, second = (gap.sign() * (gap.abs() > tolerance) for gap in gaps)
    return (first * second).sum() / (first.abs().sum() * second.abs().sum()).sqrt()
