"""What every loader of images returns."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from bones.modalities.image.files import ImageFiles, ImagePreprocessing
from bones.models.dataset import Dataset, Split
from bones.support.schema import check_value, whole_number
from bones.support.tensor_files import digest

LabelledFiles = Sequence[tuple[Path, int]]


@dataclass(frozen=True)
class ImageDataset(Dataset[ImageFiles]):
    """Instances are RGB values from 0 to 1, [n, 3, size, size], and are read when they are asked for."""

    modality = "image"

    @cached_property
    def digest(self) -> str:
        splits = [[split.x.digest, split.labels] for split in (self.train, self.validation)]
        return digest([splits, asdict(self.train.x.preprocessing), self.classes])

    def with_preprocessing(self, preprocessing: ImagePreprocessing) -> "ImageDataset":
        """The same images, as one black box wants them."""
        train, validation = (
            replace(split, x=replace(split.x, preprocessing=preprocessing))
            for split in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)


def shuffled(files: LabelledFiles, rng: np.random.Generator) -> LabelledFiles:
    return [files[place] for place in rng.permutation(len(files))]


def image_dataset(
    train: LabelledFiles, validation: LabelledFiles, train_limit: int | None, classes: Sequence[str], url: str
) -> ImageDataset:
    """A `train_limit` takes the classes in turn, each from its first image on."""
    if train_limit is not None:
        check_value("dataset.train_limit", train_limit, whole_number(len(classes)))
        seen: Counter[int] = Counter()
        turns = []
        for _, label in train:
            turns.append(seen[label])
            seen[label] += 1
        train = [train[place] for place in sorted(np.argsort(turns, kind="stable")[:train_limit])]
    return ImageDataset(_split(train), _split(validation), classes=tuple(classes), url=url)


def _split(files: LabelledFiles) -> Split[ImageFiles]:
    return Split(ImageFiles(tuple(path for path, _ in files)), torch.tensor([label for _, label in files]))
