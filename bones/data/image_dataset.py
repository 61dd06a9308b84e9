"""What every loader of images returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bones.cache import digest
from bones.data.images import Framing, Images
from bones.errors import require_whole

Labelled = Sequence[tuple[Path, int]]


@dataclass(frozen=True)
class ImageSplit:
    x: Images
    labels: Tensor

    def __len__(self) -> int:
        return len(self.labels)


@dataclass(frozen=True)
class ImageDataset:
    train: ImageSplit
    validation: ImageSplit
    classes: tuple[str, ...]
    source: str

    @cached_property
    def digest(self) -> str:
        splits = [[split.x.digest, split.labels] for split in (self.train, self.validation)]
        return digest([splits, asdict(self.train.x.framing), self.classes])

    def framed(self, framing: Framing) -> "ImageDataset":
        """The same images, as one black box wants them."""
        train, validation = (
            replace(split, x=replace(split.x, framing=framing)) for split in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)


def shuffled(files: Labelled, rng: np.random.Generator) -> Labelled:
    return [files[place] for place in rng.permutation(len(files))]


def image_dataset(
    train: Labelled, validation: Labelled, train_limit: int | None, classes: Sequence[str], source: str
) -> ImageDataset:
    """A `train_limit` takes the classes in turn, each from its first image on."""
    if train_limit is not None:
        require_whole("dataset.train_limit", train_limit, minimum=len(classes))
        seen: Counter[int] = Counter()
        turns = []
        for _, label in train:
            turns.append(seen[label])
            seen[label] += 1
        train = [train[place] for place in sorted(np.argsort(turns, kind="stable")[:train_limit])]
    return ImageDataset(_split(train), _split(validation), tuple(classes), source)


def _split(files: Labelled) -> ImageSplit:
    return ImageSplit(Images([path for path, _ in files]), torch.tensor([label for _, label in files]))
