"""Agreement with the reference."""

import torch
from torch import Tensor

from bones.metrics.base import Distance, ReferenceMetric

TIE_TOLERANCE = 1e-6
"""A difference below this share of the reference's size is taken for rounding, and counts as a tie."""


class L1(Distance):
    """The sum of absolute differences."""

    power, precedence = 1, 1


class L2(Distance):
    """The sum of squared differences, with no root."""

    power, precedence = 2, 2


class Kendall(ReferenceMetric):
    """Tau-b between the signed values, with rounding as ties. Undefined where either side is constant."""

    best, decimals, precedence, version = "high", 3, 5, 2

    def compare(self, values: Tensor, reference: Tensor) -> Tensor:
        return torch.stack([_tau_b(*pair) for pair in zip(values, reference, strict=True)])


def _tau_b(values: Tensor, reference: Tensor) -> Tensor:
    tolerance = TIE_TOLERANCE * reference.abs().sum()
    gaps = (side[:, None] - side for side in (values, reference))
    first, second = (gap.sign() * (gap.abs() > tolerance) for gap in gaps)
    return (first * second).sum() / (first.abs().sum() * second.abs().sum()).sqrt()
