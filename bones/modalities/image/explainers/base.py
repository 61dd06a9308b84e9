"""FastSHAP's training on images, where the game's evaluations cost far more than the network's steps."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

import numpy as np
import torch
from torch import Tensor, nn

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.neural.base import efficient_values, swapped_players
from bones.explainers.neural.fastshap import FastSHAPModule, PairBatch
from bones.explainers.neural.pool import SizeTrend, concatenated, labelled_batches, played_pairs, rows_of
from bones.games.game import of_class
from bones.modalities.image.players import Regions
from bones.models.training.batches import hold_out, shuffled_batches
from bones.models.training.loop import Schedule
from bones.support.runtime import seeded_torch
from bones.support.schema import Count, Fraction, Positive, Settings

_MOST_HELD_OUT = 48
_POINTS_PER_CURVE = 20

Labelling = Callable[[], PairBatch]
"""Plays a batch's pairs. All its random choices are made already, so it can be left out or done later."""


@dataclass
class ImageFastSHAP(Explainer, Settings, section="explainer"):
    """Subclasses give the network and what it reads.

    `labelled_images` images are each played with `pairs` coalition pairs once, and trained on many times.
    None plays new images and pairs at every step, as the papers do. `mix` is the share of training images
    that take some of their regions from another.
    """

    steps: Count
    batch_size: Count
    learning_rate: Positive
    pairs: Count
    labelled_images: Count | None
    mix: Fraction = 0

    family = "neural"
    uses_budget = False

    @abstractmethod
    def new_network(self, task: Task, regions: Regions) -> nn.Module:
        """An untrained network from (`inputs`, totals [B, C]) to attributions [B, d, C]."""

    @abstractmethod
    def inputs(self, task: Task, x: Tensor) -> Tensor:
        """The part of the work on images [B, 3, H, W] that training does not change."""

    def unsupported(self, task: Task) -> str | None:
        return None if task.regions else f"{type(self).__name__} explains images, and these are not"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        assert isinstance(task.regions, Regions)
        with seeded_torch(rng):
            self.network = self.new_network(task, task.regions).to(task.device)
        if task.game.players == 1:  # Normalisation alone gives the answer.
            return
        train, held_out = hold_out(torch.arange(len(task.train)), rng, _MOST_HELD_OUT)
        parts = held_out.split(self.batch_size) if len(held_out) else ()
        checking = [self._labelling(task, rows, None, rng) for rows in parts]
        checks, fresh = (
            labelled_batches("held-out", PairBatch, checking, task),
            self._labellings(task, train, rng),
        )
        if self.labelled_images is None:
            trend = SizeTrend(
                concatenated(checks or labelled_batches("sample", PairBatch, [next(fresh)], task))
            )
            batches = (partial(trend.removed_from, make) for make in fresh)
        else:
            count = min(math.ceil(self.labelled_images / self.batch_size), self.steps)
            pool = concatenated(labelled_batches("labels", PairBatch, list(islice(fresh, count)), task))
            trend = SizeTrend(pool)
            pool, chosen = trend.removed(pool), shuffled_batches(len(pool.x), self.batch_size, rng)
            batches = (partial(rows_of, pool, rows) for rows in chosen)
        schedule = Schedule(self.steps, self.learning_rate, points=_POINTS_PER_CURVE)
        module = FastSHAPModule(self.network, schedule, task.report)
        module.learn_resumably(batches, task.device, [trend.removed(batch) for batch in checks])

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        totals = task.game.totals(x)
        values = self.network(self.inputs(task, x), totals).double()
        return Estimate(of_class(efficient_values(values, totals), target))

    def _labellings(self, task: Task, rows: Tensor, rng: np.random.Generator) -> Iterator[Labelling]:
        for chosen in shuffled_batches(len(rows), self.batch_size, rng):
            swapped = swapped_players(rng, len(chosen), task.game.players, self.mix)
            yield self._labelling(task, rows[chosen], swapped if self.mix else None, rng)

    def _labelling(
        self, task: Task, rows: Tensor, swapped: Tensor | None, rng: np.random.Generator
    ) -> Labelling:
        """The regions `swapped` [B, d] come from each image's neighbour in the batch."""
        streams = rng.spawn(len(rows))

        @torch.no_grad()
        def labelled() -> PairBatch:
            x = task.train[rows]
            if swapped is not None:
                x = torch.where(task.players.kept_inputs(swapped)[:, None].to(x.device), x.roll(1, 0), x)
            return played_pairs(task, x, self.inputs, self.pairs, streams)

        return labelled
