"""`fastshap` and `amortized` on texts. A pool of texts is labelled once, and a head is trained on it."""

from dataclasses import dataclass

from torch import Tensor, nn

from bones.explainers.base import Task
from bones.explainers.neural.amortized import AmortizedModule, PoolBatch
from bones.explainers.neural.fastshap import FastSHAPModule, PairBatch
from bones.explainers.neural.head import HeadWidth, PlayerHead
from bones.explainers.neural.labels import paired_walk_labels
from bones.explainers.neural.pool import evaluated_pairs
from bones.explainers.neural.pooled import PooledExplainer
from bones.explainers.neural.sampler.labels import sampler_labels
from bones.games.coalitions import Streams
from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.networks.span_features import span_features, state_count
from bones.support.schema import Count


@dataclass
class TextExplainer(PooledExplainer):
    """Labels up to `labelled_texts` training texts. A subclass defines the labels and their loss."""

    labelled_texts: Count = 1536
    width: HeadWidth = 64

    method_version = 2

    def unsupported(self, task: Task) -> str | None:
        if not isinstance(task.blackbox.network, TextClassifier):
            return f"{type(self).__name__} explains only texts"
        return None if len(task.train) else "it learns from texts with the same players; set game.spans"

    def pool_size(self) -> int:
        return self.labelled_texts

    def features(self, task: Task, x: Tensor) -> Tensor:
        """Each pass through the encoder, with its gradient, is counted as one model row."""
        classifier = task.blackbox.network
        assert isinstance(classifier, TextClassifier)
        task.blackbox.meter.charge(len(x) * (1 if classifier.mask_id is None else 2))
        return span_features(classifier, x, task.game.players)

    def new_network(self, task: Task, features: Tensor, totals: Tensor) -> nn.Module:
        assert isinstance(task.blackbox.network, TextClassifier)
        return PlayerHead(features, totals, state_count(task.blackbox.network), self.width)


@dataclass
class TextFastSHAP(TextExplainer):
    """FastSHAP (Jethani et al., 2022), with `pairs` distinct coalition pairs for each text."""

    pairs: Count = 8

    learner, batch_type = FastSHAPModule, PairBatch

    def labelled(self, task: Task, x: Tensor, streams: Streams) -> PairBatch:
        return evaluated_pairs(task, x, self.features, self.pairs, streams)


@dataclass
class TextAmortized(TextExplainer):
    """Regression on the neural sampler's estimates.

    With `walks` it is stochastic amortization (Covert et al., 2024) as published: a label is the mean of that
    many antithetic pairs of permutations, which is unbiased but noisy.
    """

    walks: Count | None = None

    learner, batch_type = AmortizedModule, PoolBatch

    def labelled(self, task: Task, x: Tensor, streams: Streams) -> PoolBatch:
        if self.walks:
            labels = paired_walk_labels(task.game, x, self.walks, streams)
        else:
            labels = sampler_labels(task.game, x, pairs=2 * task.game.players)
        return PoolBatch.of(self.features(task, x), labels, precise=not self.walks)
