"""`blackbox=mlp`, which is the paper's model for tables."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from bones.modalities.table.accuracy import with_accuracy
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.models.networks.mlp import Standardise, dense_layers
from bones.models.networks.tables import ColumnEncoder
from bones.models.training.batches import shuffled_batches
from bones.support.cache import cached
from bones.support.console import progress, say
from bones.support.runtime import CPU, seeded_torch, stream, threads
from bones.support.schema import Count, Fraction, Positive, Settings
from bones.support.tensor_files import digest

_VERSION = 1


@dataclass(frozen=True)
class MLP(Settings, section="blackbox"):
    """A ReLU network with dropout, on standardised numbers, one-hot categories and missing-value flags."""

    hidden: Annotated[Sequence[Count], Field(description="a list of widths such as [64,64]")] = (64, 64)
    dropout: Fraction = 0.5
    steps: Count = 3000
    batch_size: Count = 128
    learning_rate: Positive = 0.005

    def build(self, dataset: TableDataset, seed: int, device: torch.device) -> BlackBox:
        return self.restored(self.trained(dataset, seed), dataset)

    def trained(self, dataset: TableDataset, seed: int) -> dict[str, Tensor]:
        """Returns the trained weights, from the cache if it has them."""
        key = ["mlp", _VERSION, asdict(self), dataset.digest, seed]
        return cached("blackbox", key, lambda: self._train(self._untrained(dataset, seed), dataset, seed))

    def restored(self, weights: dict[str, Tensor], dataset: TableDataset) -> BlackBox:
        """Returns the black box with these `weights`."""
        network = self._untrained(dataset, seed=0)
        network.load_state_dict(weights)
        network.eval().requires_grad_(False)
        return with_accuracy(BlackBox(network, digest(weights)), dataset)

    def _untrained(self, dataset: TableDataset, seed: int) -> nn.Sequential:
        with seeded_torch(stream(seed, "black box weights")):
            first = _first_step(dataset)
            widths = [first(dataset.train.x[:1]).shape[1], *self.hidden, len(dataset.classes)]
            return nn.Sequential(first, *dense_layers(widths, nn.ReLU, self.dropout))

    def _train(self, network: nn.Sequential, dataset: TableDataset, seed: int) -> dict[str, Tensor]:
        say("  Training the black box")
        from bones.models.training.loop import Schedule, SupervisedLearner

        rng = stream(seed, "black box training")
        x, labels = dataset.train.x, dataset.train.labels
        if dataset.regression:
            mean, scale = labels.mean(), labels.std(correction=0).clamp(min=1e-30)
            labels = (labels - mean) / scale
        batches = ((x[rows], labels[rows]) for rows in shuffled_batches(len(x), self.batch_size, rng))
        # One CPU thread is fast enough, and keeps the weights, hence the problem, the same on any `hardware`.
        with threads(1), seeded_torch(rng), progress("Black box") as update:
            schedule = Schedule(self.steps, self.learning_rate)
            learner = SupervisedLearner(network, schedule, lambda step, steps, _: update(step / steps))
            learner.learn(batches, CPU)
        if dataset.regression:
            weight, bias = network[-1].parameters()
            weight.mul_(scale)
            bias.mul_(scale).add_(mean)
        return network.state_dict()


def _first_step(dataset: TableDataset) -> nn.Module:
    x, is_coded = dataset.train.x, [column.kind == "category" for column in dataset.column_types]
    plain = not (any(is_coded) or x.isnan().any() or dataset.validation.x.isnan().any())
    return Standardise(x) if plain else ColumnEncoder(x, is_coded)
