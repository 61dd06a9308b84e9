"""Labels that are computed once and reused, for games that cost far more than a training step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from bones.explainers.base import Task
from bones.explainers.neural.fastshap import PairBatch
from bones.games.coalitions import Streams, draw_pairs, odd_part, shapley_kernel_share, with_complements
from bones.support.checkpoints import checkpoints

Batch = TypeVar("Batch", bound=tuple[Tensor, ...])
"""A named tuple of tensors with a row for each instance."""


def evaluated_pairs(
    task: Task, x: Tensor, inputs: Callable[[Task, Tensor], Tensor], pairs: int, streams: Streams
) -> PairBatch:
    """Evaluates distinct pairs of coalitions for each instance, stratified by size.

    `inputs` converts `x` to the network's inputs.
    """
    drawn = draw_pairs(streams, task.game.players, pairs, shapley_kernel_share, x.device)
    odd = odd_part(task.game(x, with_complements(drawn.keep)))
    weight = drawn.weight / drawn.weight.mean()
    return PairBatch(inputs(task, x), task.game.totals(x), drawn.keep, odd, weight.float())


def labelled_batches(
    name: str, kind: type[Batch], labellings: Sequence[Callable[[], Any]], task: Task
) -> list[Batch]:
    """Calls each function for a batch of that `kind`, with progress and with checkpoints under `name`."""

    def tensors(make: Callable[[], Any]) -> dict[str, Tensor]:
        return dict(make()._asdict())

    batches = []
    for piece in checkpoints().pieces(name, (partial(tensors, make) for make in labellings)):
        batches.append(kind(**{field: part.to(task.device) for field, part in piece.items()}))
        task.report(len(batches), len(labellings), {})
    return batches


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Concatenates several batches."""
    return type(batches[0])(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def rows_of(pool: Batch, rows: Tensor) -> Batch:
    """Selects instances from a batch."""
    return type(pool)(*(part[rows] for part in pool))


class SizeTrend:
    """The part of a pair's odd value that its size predicts, beyond what equal attributions predict.

    Attributions with a fixed sum cannot fit this trend. Subtracting it therefore leaves the optimal network
    unchanged and makes the labels less noisy.
    """

    def __init__(self, sample: PairBatch) -> None:
        excess = sample.odd - (sample.keep.double().mean(2, keepdim=True) - 0.5) * sample.totals[:, None]
        bins, length = _size_bins(sample.keep).flatten(), 2 * sample.keep.shape[2].bit_length() + 2
        products = (excess * sample.totals[:, None]).sum(2).flatten()
        squares = sample.totals.square().sum(1).repeat_interleave(sample.keep.shape[1])
        self.slopes = bins.bincount(products, length) / bins.bincount(squares, length).clamp(min=1e-12)

    def removed(self, batch: PairBatch) -> PairBatch:
        """Returns the batch with the trend subtracted from its labels."""
        # A pair of equal sizes has no trend, and its sampling need not be symmetric in the players.
        uneven = 2 * batch.keep.sum(2) != batch.keep.shape[2]
        trend = (self.slopes[_size_bins(batch.keep)] * uneven)[..., None] * batch.totals[:, None]
        return batch._replace(odd=batch.odd - trend)

    def removed_from(self, make: Callable[[], PairBatch]) -> PairBatch:
        """Labels a batch with `make`, and subtracts the trend."""
        return self.removed(make())


def _size_bins(keep: Tensor) -> Tensor:
    """Returns the size bin of each pair's smaller coalition [..., d]. Sizes up to 4 have one bin each."""
    return (2 * keep.sum(-1).log2()).round().long()
