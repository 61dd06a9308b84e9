"""A backbone's outputs on a whole split, which take minutes on a CPU."""

from dataclasses import asdict
from functools import partial

import torch
from torch import Tensor

from bones.cache import cached
from bones.checkpoints import checkpoints
from bones.console import progress, say
from bones.data.images import Images
from bones.networks.image_classifier import ImageClassifier
from bones.runtime import images_at_once


def cached_features(network: ImageClassifier, identity: str, images: Images, split: str) -> Tensor:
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

    return cached("features", [identity, images.digest, asdict(images.framing)], build)["features"]
