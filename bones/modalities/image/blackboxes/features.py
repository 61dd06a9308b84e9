"""Caches a backbone's features for a whole split, which take minutes to compute on a CPU."""

from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor

from bones.modalities.image.dataset import ImageDataset
from bones.modalities.image.files import ImageFiles
from bones.modalities.image.networks.image_classifier import ImageClassifier
from bones.support.cache import cached
from bones.support.checkpoints import checkpoints
from bones.support.console import progress, say
from bones.support.runtime import images_at_once


def cached_features(network: ImageClassifier, identity: str, images: ImageFiles, split: str) -> Tensor:
    """Returns the head's inputs [n, F]. `identity` identifies the backbone, and `split` labels the status."""

    @torch.no_grad()
    def piece(rows: Tensor) -> dict[str, Tensor]:
        return {"features": network.features(images[rows]).cpu()}

    def build() -> dict[str, Tensor]:
        say(f"  Passing {len(images):,} {split} images through the black box")
        batches, done = torch.arange(len(images)).split(images_at_once(images.device)), []
        with progress("Features") as update:
            for each in checkpoints().pieces("features", (partial(piece, rows) for rows in batches)):
                done.append(each["features"])
                update(len(done) / len(batches))
        return {"features": torch.cat(done)}

    return cached("features", [identity, images.digest, asdict(images.preprocessing)], build)["features"]


def validation_accuracy(network: ImageClassifier, identity: str, dataset: ImageDataset) -> float:
    """Computes the validation accuracy from the cached features, on the network's device."""
    device = network.mean.device
    features = cached_features(network, identity, dataset.validation.x.to(device), "validation")
    predicted = network.head(features.to(device)).argmax(1).cpu()
    return (predicted == dataset.validation.labels).double().mean().item()
