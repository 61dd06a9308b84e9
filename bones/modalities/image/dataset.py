"""The dataset type for images."""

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
    """A dataset of RGB images [n, 3, size, size] with values from 0 to 1, which are loaded lazily."""

    modality = "image"

    @cached_property
    def digest(self) -> str:
        splits = [[split.x.digest, split.labels] for split in (self.train, self.validation)]
        return digest([splits, asdict(self.train.x.preprocessing), self.classes])

    def with_preprocessing(self, preprocessing: ImagePreprocessing) -> "ImageDataset":
        """Returns this dataset with a black box's preprocessing."""
        train, validation = (
            replace(split, x=replace(split.x, preprocessing=preprocessing))
            for split in (self.train, self.validation)
        )
        return replace(self, train=train, validation=validation)


def shuffled(files: LabelledFiles, rng: np.random.Generator) -> LabelledFiles:
    return [files[index] for index in rng.permutation(len(files))]


def image_dataset(
    train: LabelledFiles, validation: LabelledFiles, train_limit: int | None, classes: Sequence[str], url: str
) -> ImageDataset:
    """Builds the dataset. A `train_limit` keeps the first images of each class, in round-robin order."""
    if train_limit is not None:
        check_value("dataset.train_limit", train_limit, whole_number(len(classes)))
        seen: Counter[int] = Counter()
        ranks = []
        for _, label in train:
            ranks.append(seen[label])
            seen[label] += 1
        train = [train[index] for index in sorted(np.argsort(ranks, kind="stable")[:train_limit])]
    return ImageDataset(_split(train), _split(validation), classes=tuple(classes), url=url)


def _split(files: LabelledFiles) -> Split[ImageFiles]:
    return Split(ImageFiles(tuple(path for path, _ in files)), torch.tensor([label for _, label in files]))
