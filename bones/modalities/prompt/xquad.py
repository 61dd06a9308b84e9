"""The loader behind `dataset=xquad`."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from bones.modalities.prompt.dataset import PromptDataset
from bones.modalities.prompt.prompts import Prompt, sentences, source_pieces
from bones.support.download import fetch
from bones.support.errors import BonesError
from bones.support.schema import Count, Settings

_SHA256 = "e4c57d1c9143aaa1c5d265ba5987a65f4e69528d2a98f29d6e75019b10344f29"


@dataclass(frozen=True)
class XQuAD(Settings, section="dataset"):
    """The English questions of XQuAD (Artetxe et al., 2020), whose sources are a paragraph's sentences.

    It keeps the paragraphs that have from `min_sources` to `max_sources` sentences.
    """

    url: str
    min_sources: Count = 4
    max_sources: Count = 8

    def load(self, rng: np.random.Generator) -> PromptDataset:
        prompts = [prompt for paragraph in self.paragraphs(rng) for prompt in paragraph]
        if not prompts:
            raise BonesError(
                f"No paragraph has from dataset.min_sources={self.min_sources} to "
                f"dataset.max_sources={self.max_sources} sentences."
            )
        return PromptDataset(prompts=[prompts[each] for each in rng.permutation(len(prompts))], url=self.url)

    def paragraphs(self, rng: np.random.Generator) -> Iterator[list[Prompt]]:
        """Yields the prompts of each paragraph."""
        articles = json.loads(fetch("xquad/xquad.en.json", str(self.url), _SHA256).read_bytes())["data"]
        for paragraph in (each for article in articles for each in article["paragraphs"]):
            if self.min_sources <= len(sentences(paragraph["context"])) <= self.max_sources:
                yield [_prompt(paragraph["context"], question, rng) for question in paragraph["qas"]]


def _prompt(context: str, question: dict[str, Any], rng: np.random.Generator) -> Prompt:
    """Shuffles the sentences, since the first question's answer is nearly always in the first one."""
    pieces, answer = sentences(context), question["answers"][0]
    edges = list(accumulate(map(len, pieces), initial=len(context) - len(context.lstrip())))
    start, end = answer["answer_start"], answer["answer_start"] + len(answer["text"])
    order = rng.permutation(len(pieces)).tolist()
    relevant = tuple(edges[each] < end and start < edges[each + 1] for each in order)
    shuffled = source_pieces([pieces[each] for each in order])
    return Prompt(shuffled, question["question"].strip(), relevant=relevant, name=question["id"])
