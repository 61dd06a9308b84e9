"""FastSHAP's training on images, where the game's evaluations cost far more than the network's steps."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from bones.data.dataset import hold_out, shuffled_batches
from bones.errors import require_fraction, require_positive, require_whole
from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.neural.base import normalised, totals_of
from bones.explainers.neural.fastshap import FastSHAPModule, PairBatch
from bones.games.coalitions import odd_part, with_complements
from bones.games.game import of_class
from bones.games.regions import Regions
from bones.games.strata import draw_pairs, kernel_share
from bones.runtime import seeded_torch
from bones.training import Schedule

_MOST_HELD_OUT = 48
_POINTS_PER_CURVE = 20


@dataclass
class ImageFastSHAP(Explainer):
    """Subclasses give the network and what it reads.

    `labelled_images` images are each played with `pairs` coalition pairs once, and trained on many times.
    None plays new images and pairs at every step, as the papers do. `mix` is the share of training images
    that take some of their regions from another.
    """

    steps: int
    batch_size: int
    learning_rate: float
    pairs: int
    labelled_images: int | None
    mix: float = 0

    family = "neural"
    uses_budget = False

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "pairs"):
            require_whole(f"explainer.{name}", getattr(self, name))
        if self.labelled_images is not None:
            require_whole("explainer.labelled_images", self.labelled_images)
        require_positive("explainer.learning_rate", self.learning_rate)
        require_fraction("explainer.mix", self.mix)

    @abstractmethod
    def new_network(self, task: Task, regions: Regions) -> nn.Module: ...

    @abstractmethod
    def inputs(self, task: Task, x: Tensor) -> Tensor:
        """The part of the work on images [B, 3, H, W] that training does not change."""

    def unsupported(self, task: Task) -> str | None:
        return None if task.regions else f"{type(self).__name__} explains images, and this is a table"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        assert task.regions
        with seeded_torch(rng):
            self.network = self.new_network(task, task.regions).to(task.device)
        if task.game.players == 1:  # Normalisation alone gives the answer.
            return
        train, held_out = hold_out(torch.arange(len(task.train)), rng, _MOST_HELD_OUT)
        fresh = (self._labelled(task, x, rng) for x in self._images(task, train, rng))
        checks = [
            self._labelled(task, task.train[rows], rng)
            for rows in held_out.split(self.batch_size)
            if len(rows)
        ]
        if self.labelled_images is None:
            trend = SizeTrend(joined(checks or [next(fresh)]))
            batches: Iterator[PairBatch] = map(trend.removed, fresh)
        else:
            pool = self._pool(task, fresh, min(self.labelled_images, self.steps * self.batch_size))
            trend = SizeTrend(pool)
            batches = _drawn(trend.removed(pool), self.batch_size, rng)
        schedule = Schedule(self.steps, self.learning_rate, points=_POINTS_PER_CURVE)
        module = FastSHAPModule(self.network, schedule, task.report)
        module.learn(batches, task.device, [trend.removed(batch) for batch in checks])

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        totals = totals_of(task.game, x)
        values = self.network(self.inputs(task, x), totals).double()
        return Estimate(of_class(normalised(values, totals), target))

    def _images(self, task: Task, rows: Tensor, rng: np.random.Generator) -> Iterator[Tensor]:
        assert task.regions
        owners = task.regions.owners()
        for chosen in shuffled_batches(len(rows), self.batch_size, rng):
            x = task.train[rows[chosen]]
            rates = rng.uniform(0, 0.5, (len(x), 1)) * (rng.random((len(x), 1)) < self.mix)
            swapped = torch.from_numpy(rng.random((len(x), task.game.players)) < rates)
            yield torch.where(swapped[:, None, owners].to(x.device), x.roll(1, 0), x) if self.mix else x

    @torch.no_grad()
    def _labelled(self, task: Task, x: Tensor, rng: np.random.Generator) -> PairBatch:
        pairs = draw_pairs(rng.spawn(len(x)), task.game.players, self.pairs, kernel_share, x.device)
        odd = odd_part(task.game(x, with_complements(pairs.keep)))
        weight = pairs.weight / pairs.weight.mean()
        return PairBatch(self.inputs(task, x), totals_of(task.game, x), pairs.keep, odd, weight.float())

    def _pool(self, task: Task, fresh: Iterator[PairBatch], images: int) -> PairBatch:
        count, batches = math.ceil(images / self.batch_size), []
        for batch in islice(fresh, count):
            batches.append(batch)
            task.report(len(batches), count, {})
        return joined(batches)


class SizeTrend:
    """The part of a pair's odd value that its size alone predicts, beyond what equal values do.

    Attributions with a fixed sum cannot fit it, so taking it off leaves the best network as it is and
    removes most of the labels' noise.
    """

    def __init__(self, sample: PairBatch) -> None:
        excess = sample.odd - (sample.keep.double().mean(2, keepdim=True) - 0.5) * sample.totals[:, None]
        bins, length = _size_bins(sample.keep).flatten(), 2 * sample.keep.shape[2].bit_length() + 2
        products = (excess * sample.totals[:, None]).sum(2).flatten()
        squares = sample.totals.square().sum(1).repeat_interleave(sample.keep.shape[1])
        self.slopes = bins.bincount(products, length) / bins.bincount(squares, length).clamp(min=1e-12)

    def removed(self, batch: PairBatch) -> PairBatch:
        trend = self.slopes[_size_bins(batch.keep)][..., None] * batch.totals[:, None]
        return batch._replace(odd=batch.odd - trend)


def _size_bins(keep: Tensor) -> Tensor:
    """Each pair's smaller half [..., d] -> its bin; sizes up to 4 have one each."""
    return (2 * keep.sum(-1).log2()).round().long()


def joined(batches: list[PairBatch]) -> PairBatch:
    return PairBatch(*(torch.cat(parts) for parts in zip(*batches, strict=True)))


def _drawn(pool: PairBatch, size: int, rng: np.random.Generator) -> Iterator[PairBatch]:
    for rows in shuffled_batches(len(pool.x), size, rng):
        yield PairBatch(*(part[rows] for part in pool))
