"""The training and the layers that the image explainers share. The game costs far more than a step."""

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
from bones.explainers.neural.pool import SizeTrend, concatenated, evaluated_pairs, labelled_batches, rows_of
from bones.games.game import of_class
from bones.modalities.image.players import Regions
from bones.models.training.batches import hold_out, shuffled_batches
from bones.models.training.loop import Schedule
from bones.support.runtime import seeded_torch
from bones.support.schema import Count, Fraction, Positive, Settings

_MAX_HELD_OUT = 48
_POINTS_PER_CURVE = 20

Labelling = Callable[[], PairBatch]
"""Evaluates a batch's coalition pairs. Its random draws are fixed, so it can be skipped or deferred."""
_PER_CLASS_WEIGHT = 0.3


@dataclass
class ImageFastSHAP(Explainer, Settings, section="explainer"):
    """The base class of the image explainers. A subclass defines the network and its inputs.

    Each of `labelled_images` images is evaluated once on `pairs` coalition pairs, and reused across steps.
    With None, every step evaluates new images and pairs, as in the papers. `mix` is the fraction of training
    images that take some regions from another image.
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
        """Returns an untrained network from (`inputs`, totals [B, C]) to attributions [B, d, C]."""

    @abstractmethod
    def inputs(self, task: Task, x: Tensor) -> Tensor:
        """Computes the network's inputs from images [B, 3, H, W]. They do not depend on training."""

    def unsupported(self, task: Task) -> str | None:
        return None if task.regions else f"{type(self).__name__} explains only images"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        assert isinstance(task.regions, Regions)
        with seeded_torch(rng):
            self.network = self.new_network(task, task.regions).to(task.device)
        if task.game.players == 1:  # Efficiency determines the only player's value.
            return
        train, held_out = hold_out(torch.arange(len(task.train)), rng, _MAX_HELD_OUT)
        parts = held_out.split(self.batch_size) if len(held_out) else ()
        checking = [self._labelling(task, rows, None, rng) for rows in parts]
        checks = labelled_batches("held-out", PairBatch, checking, task)
        fresh = self._labellings(task, train, rng)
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
        """Prepares one batch. The regions marked in `swapped` [B, d] come from the previous image."""
        streams = rng.spawn(len(rows))

        @torch.no_grad()
        def labelled() -> PairBatch:
            x = task.train[rows]
            if swapped is not None:
                x = torch.where(task.players.kept_inputs(swapped)[:, None].to(x.device), x.roll(1, 0), x)
            return evaluated_pairs(task, x, self.inputs, self.pairs, streams)

        return labelled


def region_sums(maps: Tensor, bands: Tensor) -> Tensor:
    """Integrates maps [B, K, h, h] over each region of an image of area 1: [B, d, K].

    `bands` [H, N] assigns each pixel row, or column, to a band of regions.
    """
    cells = maps.shape[-1]
    shares = nn.functional.adaptive_avg_pool1d(bands.T.float(), cells) / cells
    return (shares @ maps @ shares.T).flatten(2).mT


def attributions(scores: Tensor, totals: Tensor) -> Tensor:
    """Maps scores [B, d, 1 + C] and totals [B, C] to attributions [B, d, C].

    The first score splits the total of every class, so each image trains the localisation for all of them.
    """
    shared = scores[..., :1].softmax(1) * totals.float()[:, None]
    return shared + _PER_CLASS_WEIGHT * scores[..., 1:] / scores.shape[1]


def zero_initialised(layer: nn.Module) -> nn.Module:
    """Sets a layer's parameters to zero. As the last layer, it makes training start from equal values."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
