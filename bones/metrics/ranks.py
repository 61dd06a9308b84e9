"""Agreement with the reference on the order of the players."""

from dataclasses import dataclass

import torch
from torch import Tensor

from bones.metrics.base import ReferenceMetric
from bones.metrics.distances import tie_tolerance
from bones.support.schema import Count, Settings


class Spearman(ReferenceMetric):
    """Rho between the signed values, with rounding as ties. Undefined where either side is constant."""

    best, decimals, precedence = "high", 3, 6

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        tolerance = tie_tolerance(reference.abs().sum(1), empty)
        places = (_tied_places(side, tolerance) for side in (values, reference))
        first, second = (start + end - values.shape[1] for start, end in places)  # Mean ranks, centred.
        return (first * second).sum(1) / (first.square().sum(1) * second.square().sum(1)).sqrt()


@dataclass
class PrecisionAtK(ReferenceMetric, Settings, section="metric.precision_at_k"):
    """The share of the reference's `k` largest absolute values that are among the estimate's `k` largest.

    Where the reference is tied at the kth place, any of the tied players will do. Where the estimate is,
    each counts by its chance of being picked. With at most `k` players the score is 1.
    """

    k: Count = 5

    best, decimals, precedence = "high", 3, 7

    def __post_init__(self) -> None:
        super().__post_init__()
        self.heading, self.short_heading = f"precision at {self.k}", f"prec. at {self.k}"

    def compare(self, values: Tensor, reference: Tensor, empty: Tensor | None = None) -> Tensor:
        k, tolerance = min(self.k, values.shape[1]), tie_tolerance(reference.abs().sum(1), empty)
        start, end = _tied_places(values.abs(), tolerance)
        picked = ((k - start) / (end - start)).clamp(0, 1)
        start, end = _tied_places(reference.abs(), tolerance)
        is_certain, is_on_edge = end <= k, (start < k) & (end > k)
        from_edge = (picked * is_on_edge).sum(1).minimum(k - is_certain.sum(1))
        return ((picked * is_certain).sum(1) + from_edge) / k


def _tied_places(values: Tensor, tolerance: Tensor) -> tuple[Tensor, Tensor]:
    """Where each value's run of ties starts and ends [n, d], in descending order. The end is exclusive.

    A run holds the values within the instance's `tolerance` [n] of its first. Tying each value to its
    neighbour instead would chain most of a thousand players into one run.
    """
    ordered, order = values.sort(dim=1, descending=True)
    runs, first = torch.zeros_like(order), ordered[:, 0]
    for place in range(1, values.shape[1]):
        is_new = first - ordered[:, place] > tolerance
        runs[:, place], first = runs[:, place - 1] + is_new, torch.where(is_new, ordered[:, place], first)
    own_run = runs.scatter(1, order, runs)
    return torch.searchsorted(runs, own_run).double(), torch.searchsorted(runs, own_run, right=True).double()
