"""`fastshap` and `amortized` on texts. A pool of texts is labelled once, and a head is trained on it."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.neural.amortized import AmortizedModule
from bones.explainers.neural.base import efficient_values
from bones.explainers.neural.fastshap import FastSHAPModule, PairBatch
from bones.explainers.neural.labels import paired_walk_labels
from bones.explainers.neural.pool import concatenated, evaluated_pairs, labelled_batches, rows_of
from bones.games.coalitions import Streams
from bones.games.game import of_class
from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.networks.span_head import HEADS, SpanHead, span_features
from bones.models.training.batches import hold_out, shuffled_batches
from bones.models.training.loop import Learner, Schedule
from bones.support.runtime import seeded_torch
from bones.support.schema import Count, Positive, Settings

_MAX_HELD_OUT, _LABELLED_AT_ONCE, _POINTS_PER_CURVE = 64, 32, 20


@dataclass
class TextExplainer(Explainer, Settings, section="explainer"):
    """Labels up to `labelled_texts` training texts. A subclass defines the labels and their loss."""

    steps: Count = 400
    batch_size: Count = 64
    learning_rate: Positive = 0.001
    labelled_texts: Count = 1536
    width: Annotated[
        int, Field(ge=HEADS, multiple_of=HEADS, description="a multiple of the block's 4 heads")
    ] = 128

    family = "neural"
    uses_budget = False
    learner: ClassVar[type[Learner[Any]]]
    batch_type: ClassVar[type[Any]]

    @abstractmethod
    def labelled(self, task: Task, x: Tensor, streams: Streams) -> Any:
        """Returns a `batch_type` for texts [B, L, 3], with one random stream for each text."""

    def unsupported(self, task: Task) -> str | None:
        is_text = isinstance(task.blackbox.network, TextClassifier)
        return None if is_text else f"{type(self).__name__} explains only texts"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        if task.game.players == 1:
            return

        @torch.no_grad()
        def labelled(rows: Tensor, streams: Streams) -> Any:
            return self.labelled(task, task.train[rows], streams)

        chosen = torch.from_numpy(rng.permutation(len(task.train))[: self.labelled_texts])
        work = [partial(labelled, rows, rng.spawn(len(rows))) for rows in chosen.split(_LABELLED_AT_ONCE)]
        pool = concatenated(labelled_batches("labels", self.batch_type, work, task))
        train, held_out = hold_out(torch.arange(len(chosen)), rng, _MAX_HELD_OUT)
        checks = [rows_of(pool, held_out)] if len(held_out) else []
        orders = shuffled_batches(len(train), self.batch_size, rng)
        batches = (rows_of(pool, train[order]) for order in orders)
        with seeded_torch(rng):
            self.network = SpanHead(pool.x, pool.totals, self.width).to(task.device)
            schedule = Schedule(self.steps, self.learning_rate, points=_POINTS_PER_CURVE)
            self.learner(self.network, schedule, task.report).learn(batches, task.device, checks)

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        totals = task.game.totals(x)
        values = totals[:, None] if task.game.players == 1 else self.network(_features(task, x), totals)
        return Estimate(of_class(efficient_values(values.double(), totals), target))


@dataclass
class TextFastSHAP(TextExplainer):
    """FastSHAP (Jethani et al., 2022), with `pairs` distinct coalition pairs for each text."""

    pairs: Count = 8

    learner, batch_type = FastSHAPModule, PairBatch

    def labelled(self, task: Task, x: Tensor, streams: Streams) -> PairBatch:
        return evaluated_pairs(task, x, _features, self.pairs, streams)


class WalkBatch(NamedTuple):
    """Features [B, d, F], totals [B, C] and unbiased estimates of the Shapley values [B, d, C]."""

    x: Tensor
    totals: Tensor
    labels: Tensor

    @property
    def precise(self) -> bool:
        """False, since a few walks are noisy. The learner then uses the squared loss."""
        return False


@dataclass
class TextAmortized(TextExplainer):
    """Stochastic amortization (Covert et al., 2024), on the mean of `walks` antithetic permutation pairs."""

    walks: Count = 1

    learner, batch_type = AmortizedModule, WalkBatch

    def labelled(self, task: Task, x: Tensor, streams: Streams) -> WalkBatch:
        labels = paired_walk_labels(task.game, x, self.walks, streams)
        return WalkBatch(_features(task, x), labels.sum(1), labels.float())


def _features(task: Task, x: Tensor) -> Tensor:
    """Computes the spans' features. The forward pass through the encoder is counted as one model row."""
    assert isinstance(task.blackbox.network, TextClassifier)
    task.blackbox.meter.charge(len(x))
    return span_features(task.blackbox.network, x, task.game.players)
