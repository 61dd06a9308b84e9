"""Computes the tables of `dataset=prompt_game` from XQuAD, and writes them into the package.

    python scripts/prompt_tables.py

It takes about an hour on one core. A finished table is cached, so an interrupted run resumes.
"""

from dataclasses import astuple, replace
from functools import partial

import numpy as np
import torch
import yaml
from torch import Tensor

from bones.games.enumeration import all_coalitions
from bones.modalities.prompt.language_model import LanguageModel
from bones.modalities.prompt.prompts import TEMPLATE, Prompt
from bones.modalities.prompt.tables import FILE
from bones.modalities.prompt.xquad import XQuAD
from bones.modalities.text.model_files import CAUSAL_LM, load_model
from bones.support.cache import cached
from bones.support.discovery import BUILT_IN
from bones.support.runtime import keep_freed_memory, stream
from bones.support.tensor_files import write_tensors

MODEL, MAX_NEW_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 32
SIZES = [8, 8, 8, 9, 8, 8, 9, 10] * 3
REPEAT_EVERY = 3


def chosen_prompts() -> list[Prompt]:
    """Takes one question from each of 24 paragraphs. Every third has the answer's sentence twice."""
    rng, url = (
        stream(0, "prompt tables"),
        yaml.safe_load((BUILT_IN / "dataset/xquad.yaml").read_bytes())["url"],
    )
    unused = [each[rng.integers(len(each))] for each in XQuAD(url, 7, 100).paragraphs(rng)]
    unused = sorted((each for each in unused if sum(each.relevant) == 1), key=lambda each: len(each.pieces))
    prompts = []
    for number, size in enumerate(SIZES):
        copies = 2 if number % REPEAT_EVERY == REPEAT_EVERY - 1 else 1
        prompt = next(each for each in unused if len(each.pieces) - 1 + copies >= size)
        unused.remove(prompt)
        others = np.flatnonzero(np.logical_not(prompt.relevant))[: size - copies]
        order = rng.permutation([*others, *[prompt.relevant.index(True)] * copies])
        pieces, relevant = (tuple(each[at] for at in order) for each in (prompt.pieces, prompt.relevant))
        prompts.append(replace(prompt, pieces=pieces, relevant=relevant))
    return prompts


def table(model: LanguageModel, prompt: Prompt) -> dict[str, Tensor]:
    answered = replace(prompt, answer=model.generate(prompt, MAX_NEW_TOKENS))
    scores = model.scorer(answered)(all_coalitions(len(prompt.pieces))[0].T.bool().numpy())
    return {
        "values": torch.from_numpy(scores.sum(1)),
        "tokens": torch.tensor(scores.shape[1]),
        "relevant": torch.tensor(prompt.relevant),
        "id": torch.tensor(list(bytes.fromhex(prompt.name)), dtype=torch.uint8),
    }


def main() -> None:
    keep_freed_memory()
    loaded, tensors = load_model(MODEL, CAUSAL_LM), {}
    model = LanguageModel(loaded.model, loaded.tokenizer, TEMPLATE)
    for number, prompt in enumerate(chosen_prompts()):
        print(number, prompt.name, len(prompt.pieces), "sources", flush=True)
        key = [loaded.checksums, TEMPLATE, MAX_NEW_TOKENS, astuple(prompt)]
        found = cached("prompt table", key, partial(table, model, prompt))
        tensors |= {f"{number}.{name}": tensor for name, tensor in found.items()}
    write_tensors(FILE, tensors)


if __name__ == "__main__":
    main()
