"""Trains a pretrained image model on the dataset's classes."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from bones.modalities.image.files import ImageFiles
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.models.dataset import Split
from bones.models.training.batches import shuffled_batches
from bones.models.training.loop import Schedule, SupervisedLearner
from bones.support.console import progress, say
from bones.support.runtime import CPU, seeded_torch, threads

_HEAD_BATCH = 256
_HEAD_LEARNING_RATE = 0.001


def fit_head(head: nn.Linear, features: Tensor, labels: Tensor, steps: int, rng: np.random.Generator) -> None:
    """Fits a linear `head` on standardised features [n, F], then folds the standardisation into it."""
    mean, scale = features.mean(0), features.std(0, correction=0).square().mean().sqrt().clamp(min=1e-6)
    x = (features - mean) / scale
    for parameter in head.to(CPU).parameters():
        nn.init.zeros_(parameter)
    batches = ((x[rows], labels[rows]) for rows in shuffled_batches(len(x), _HEAD_BATCH, rng))
    with threads(1):
        SupervisedLearner(head, Schedule(steps, _HEAD_LEARNING_RATE), lambda *_: None).learn(batches, CPU)
    head.weight.div_(scale)
    head.bias.sub_(head.weight @ mean)


def fine_tune(
    network: ImageClassifier,
    train: Split[ImageFiles],
    epochs: int,
    batch_size: int,
    learning_rate: float,
    rng: np.random.Generator,
) -> None:
    """Trains all weights, with random horizontal flips."""
    device = network.mean.device
    images, steps = train.x.to(device), math.ceil(epochs * len(train) / batch_size)

    def batch(rows: Tensor, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        pixels, mirrored = images[rows], torch.from_numpy(rng.random((len(rows), 1, 1, 1)) < 0.5)
        return torch.where(mirrored.to(device), pixels.flip(3), pixels), train.labels[rows].to(device)

    say(f"  Fine-tuning the black box: {steps:,} steps of {batch_size} images")
    with seeded_torch(rng), progress("Fine-tuning") as update:
        schedule = Schedule(steps, learning_rate)
        learner = SupervisedLearner(network.requires_grad_(), schedule, lambda step, *_: update(step / steps))
        chosen = shuffled_batches(len(train), batch_size, rng)
        learner.learn_resumably((partial(batch, rows, *rng.spawn(1)) for rows in chosen), device)
