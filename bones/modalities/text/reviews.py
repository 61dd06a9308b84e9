"""Sentiment Labelled Sentences (Kotzias et al., 2015): reviews of phones, films and restaurants."""

from dataclasses import dataclass
from urllib.parse import quote

import numpy as np

from bones.modalities.text.dataset import TextDataset, text_dataset
from bones.support.download import fetch

_SHA256 = {
    "amazon_cells_labelled.txt": "47003fc0a0d4840b00e96e715b6189bad09e7443a3da41c4cbe12ffc79f86ae3",
    "imdb_labelled.txt": "aef2e49e3da25714d61175e3a6e68eeef74a20a2f914318dc3be9947ea86512d",
    "yelp_labelled.txt": "c76468b7b5c6e56a0804d728345c5f84aa2142ddb214420f61cc9cfd4c00d2ea",
}
_PUBLISHED_AS = {"yelp_labelled.txt": "yelp_labelled copy.txt"}


@dataclass(frozen=True)
class Reviews:
    """Loads 3,000 sentences, half of them positive, from the folder at `url`."""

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
