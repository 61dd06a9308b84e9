"""The paper's tabular black box."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from bones.blackboxes.base import BlackBox, quality
from bones.cache import cached, digest
from bones.console import progress, say
from bones.data.dataset import Dataset, shuffled_batches
from bones.errors import BonesError, require_fraction, require_positive, require_whole
from bones.networks.encode import Encode
from bones.networks.mlp import Standardise, dense_layers
from bones.runtime import CPU, seeded_torch, stream, threads

_VERSION = 1


@dataclass(frozen=True)
class MLP:
    """ReLU layers with dropout, on standardised columns, and on indicators of text and of missing cells."""

    hidden: Sequence[int] = (64, 64)
    dropout: float = 0.5
    steps: int = 3000
    batch_size: int = 128
    learning_rate: float = 0.005

    def __post_init__(self) -> None:
        if not isinstance(self.hidden, list | tuple):
            raise BonesError(
                f"blackbox.hidden must be a list of widths such as [64,64], not {self.hidden!r}."
            )
        for width in self.hidden:
            require_whole("Each width in blackbox.hidden", width)
        require_fraction("blackbox.dropout", self.dropout)
        require_whole("blackbox.steps", self.steps)
        require_whole("blackbox.batch_size", self.batch_size)
        require_positive("blackbox.learning_rate", self.learning_rate)

    def build(self, dataset: Dataset, seed: int, device: torch.device) -> BlackBox:
        with seeded_torch(stream(seed, "black box weights")):
            first = _first_step(dataset)
            widths = [first(dataset.train.x[:1]).shape[1], *self.hidden, len(dataset.classes)]
            network = nn.Sequential(first, *dense_layers(widths, nn.ReLU, self.dropout))
        key = ["mlp", _VERSION, asdict(self), dataset.digest, seed]
        weights = cached("blackbox", key, lambda: self._train(network, dataset, seed))
        network.load_state_dict(weights)
        network.eval().requires_grad_(False)
        score = quality(network, dataset)
        return BlackBox(network.to(device), digest(weights), score)

    def _train(self, network: nn.Sequential, dataset: Dataset, seed: int) -> dict[str, Tensor]:
        say("  Training the black box")
        from bones.blackboxes.classifier import Classifier, Regressor
        from bones.training import Schedule

        rng = stream(seed, "black box training")
        x, labels = dataset.train.x, dataset.train.labels
        if dataset.regression:
            mean, scale = labels.mean(), labels.std(correction=0).clamp(min=1e-30)
            labels = (labels - mean) / scale
        batches = ((x[rows], labels[rows]) for rows in shuffled_batches(len(x), self.batch_size, rng))
        # One CPU thread is fast enough, and keeps the weights, hence the problem, the same on any `hardware`.
        with threads(1), seeded_torch(rng), progress("Black box") as update:
            schedule = Schedule(self.steps, self.learning_rate)
            learner = Regressor if dataset.regression else Classifier
            learner(network, schedule, lambda step, steps, _: update(step / steps)).learn(batches, CPU)
        if dataset.regression:
            weight, bias = network[-1].parameters()
            weight.mul_(scale)
            bias.mul_(scale).add_(mean)
        return network.state_dict()


def _first_step(dataset: Dataset) -> nn.Module:
    x, is_coded = dataset.train.x, [column.kind == "category" for column in dataset.described]
    plain = not (any(is_coded) or x.isnan().any() or dataset.validation.x.isnan().any())
    return Standardise(x) if plain else Encode(x, is_coded)
