"""The dataset type for texts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bones.models.dataset import Source
from bones.support.tensor_files import digest

_VALIDATION_SHARE = 0.2

LabelledTexts = Sequence[tuple[str, int]]


@dataclass(frozen=True, kw_only=True)
class TextDataset(Source):
    """Raw texts with their class indices. The plan tokenises them."""

    modality = "text"

    train: LabelledTexts
    validation: LabelledTexts

    @cached_property
    def digest(self) -> str:
        return digest([self.train, self.validation, self.classes])


def text_dataset(
    texts: LabelledTexts,
    classes: Sequence[str],
    url: str,
    rng: np.random.Generator,
    inferred: Mapping[str, Any] | None = None,
) -> TextDataset:
    """Shuffles the texts, and splits them 80/20."""
    shuffled = [texts[index] for index in rng.permutation(len(texts))]
    cut = math.ceil(_VALIDATION_SHARE * len(texts))
    train, validation, names = shuffled[cut:], shuffled[:cut], tuple(classes)
    return TextDataset(train=train, validation=validation, classes=names, url=url, inferred=inferred or {})
