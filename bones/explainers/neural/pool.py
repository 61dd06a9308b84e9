"""Labels that are made once and trained on many times, for games that cost far more than a training step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from bones.explainers.base import Task
from bones.explainers.neural.fastshap import PairBatch
from bones.games.coalitions import Streams, odd_part, with_complements
from bones.games.strata import draw_pairs, shapley_kernel_share
from bones.support.checkpoints import checkpoints

Batch = TypeVar("Batch", bound=tuple[Tensor, ...])
"""A named tuple of tensors with a row for each instance."""


def played_pairs(
    task: Task, x: Tensor, inputs: Callable[[Task, Tensor], Tensor], pairs: int, streams: Streams
) -> PairBatch:
    """Distinct pairs for each instance, stratified by size. `inputs` gives what the network reads of `x`."""
    drawn = draw_pairs(streams, task.game.players, pairs, shapley_kernel_share, x.device)
    odd = odd_part(task.game(x, with_complements(drawn.keep)))
    weight = drawn.weight / drawn.weight.mean()
    return PairBatch(inputs(task, x), task.game.totals(x), drawn.keep, odd, weight.float())


def labelled_batches(
    name: str, kind: type[Batch], labellings: Sequence[Callable[[], Any]], task: Task
) -> list[Batch]:
    """The batch of that `kind` that each function returns, with progress and checkpoints under `name`."""

    def tensors(make: Callable[[], Any]) -> dict[str, Tensor]:
        return dict(make()._asdict())

    batches = []
    for piece in checkpoints().pieces(name, (partial(tensors, make) for make in labellings)):
        batches.append(kind(**{field: part.to(task.device) for field, part in piece.items()}))
        task.report(len(batches), len(labellings), {})
    return batches


def concatenated(batches: Sequence[Batch]) -> Batch:
    """Several batches as one."""
    return type(batches[0])(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def rows_of(pool: Batch, rows: Tensor) -> Batch:
    """Some of a batch's instances."""
    return type(pool)(*(part[rows] for part in pool))


class SizeTrend:
    """The part of a pair's odd value that its size alone predicts, beyond what equal values do.

    Attributions with a fixed sum cannot fit it, so taking it off leaves the best network as it is and
    makes the labels less noisy.
    """

    def __init__(self, sample: PairBatch) -> None:
        excess = sample.odd - (sample.keep.double().mean(2, keepdim=True) - 0.5) * sample.totals[:, None]
        bins, length = _size_bins(sample.keep).flatten(), 2 * sample.keep.shape[2].bit_length() + 2
        products = (excess * sample.totals[:, None]).sum(2).flatten()
        squares = sample.totals.square().sum(1).repeat_interleave(sample.keep.shape[1])
        self.slopes = bins.bincount(products, length) / bins.bincount(squares, length).clamp(min=1e-12)

    def removed(self, batch: PairBatch) -> PairBatch:
        """The batch with the trend taken off its labels."""
        # Halves of one size have no trend, and their draw need not treat the players alike.
        uneven = 2 * batch.keep.sum(2) != batch.keep.shape[2]
        trend = (self.slopes[_size_bins(batch.keep)] * uneven)[..., None] * batch.totals[:, None]
        return batch._replace(odd=batch.odd - trend)

    def removed_from(self, make: Callable[[], PairBatch]) -> PairBatch:
        """The same for a batch that is still to be labelled."""
        return self.removed(make())


def _size_bins(keep: Tensor) -> Tensor:
    """Each pair's smaller half [..., d] -> its bin; sizes up to 4 have one each."""
    return (2 * keep.sum(-1).log2()).round().long()
