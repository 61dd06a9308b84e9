"""The dataset type for texts, and the built-in reviews."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import quote

import numpy as np

from bones.models.dataset import Source
from bones.support.download import fetch
from bones.support.tensor_files import digest

_VALIDATION_SHARE = 0.2

LabelledTexts = Sequence[tuple[str, int]]
_SHA256 = {
    "amazon_cells_labelled.txt": "47003fc0a0d4840b00e96e715b6189bad09e7443a3da41c4cbe12ffc79f86ae3",
    "imdb_labelled.txt": "aef2e49e3da25714d61175e3a6e68eeef74a20a2f914318dc3be9947ea86512d",
    "yelp_labelled.txt": "c76468b7b5c6e56a0804d728345c5f84aa2142ddb214420f61cc9cfd4c00d2ea",
}
_PUBLISHED_AS = {"yelp_labelled.txt": "yelp_labelled copy.txt"}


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


@dataclass(frozen=True)
class Reviews:
    """Sentiment Labelled Sentences (Kotzias et al., 2015), from the folder at `url`.

    These are 3,000 reviews of phones, films and restaurants, and half of them are positive.
    """

    url: str

    def load(self, rng: np.random.Generator) -> TextDataset:
        url, texts = str(self.url).rstrip("/"), []
        for name, checksum in _SHA256.items():
            published = _PUBLISHED_AS.get(name, name)
            contents = fetch(f"sentiment/{name}", f"{url}/{quote(published)}", checksum).read_text("utf-8")
            # The files have unbalanced quotes, and characters that `splitlines` would treat as line breaks.
            lines = (line.rpartition("\t") for line in contents.split("\n") if line)
            texts += [(sentence.strip(), int(label)) for sentence, _, label in lines]
        return text_dataset(texts, ("negative", "positive"), url, rng)
