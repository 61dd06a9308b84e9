"""Exact values of eight sources with shared prefixes, beside plain batched passes and captum."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmarks.racing import agreed, lines, loader_of, race
from bones.modalities.prompt.game import PromptGame
from bones.modalities.prompt.language_model import LanguageModel
from bones.modalities.prompt.prompts import TEMPLATE, Prompt
from bones.modalities.prompt.scoring import plain_scores
from bones.modalities.text.model_files import CAUSAL_LM, load_model
from bones.support.runtime import stream

MODEL, SOURCES, PERMUTATIONS = "HuggingFaceTB/SmolLM2-135M-Instruct", 8, 8
ANSWER_TOKENS = 32, 64  # The limits of the shipped tables and of the black box.


def prompts(device: torch.device) -> Iterator[str]:
    loaded = load_model(MODEL, CAUSAL_LM)
    model = LanguageModel(loaded.model.to(device), loaded.tokenizer, TEMPLATE)
    dataset = replace(loader_of("xquad"), min_sources=SOURCES, max_sources=SOURCES).load(stream(0, "split"))
    for limit in ANSWER_TOKENS:
        prompt = replace(dataset.prompts[0], answer=model.generate(dataset.prompts[0], limit))
        yield from raced(model, prompt, device, limit == ANSWER_TOKENS[0])


def raced(model: LanguageModel, prompt: Prompt, device: torch.device, with_captum: bool) -> Iterator[str]:
    answer, _ = model.answer_tokens(prompt.answer)

    def plain(keep: Any) -> Any:
        return plain_scores(model.model, model.prompt_tokens(prompt, keep.tolist()), answer).numpy()

    def exact(is_shared: bool, _: int) -> Any:
        """The time of the shared walk includes its check."""
        game = PromptGame(
            [model.scorer(prompt) if is_shared else plain], [SOURCES], torch.tensor([len(answer)])
        )
        return game.shapley_values(torch.zeros(1, 1, dtype=torch.long))[0, :, 0]

    runners = {"plain batches": partial(exact, False), "BONES": partial(exact, True)}
    seconds, answers = race(runners, 1, device, warm=False)
    tokens = len(model.prompt_tokens(prompt, [[True] * SOURCES])[0])
    title = f"{SOURCES} sources, {tokens} + {len(answer)} tokens, per coalition; {agreed(answers, 1e-3)}"
    notes = {name: f"{each:.0f} s in all" for name, each in seconds.items()}
    yield from lines(title, seconds, 2**SOURCES, "plain batches", notes)
    if with_captum and find_spec("captum"):
        took, found = race({"captum": partial(by_captum, model, prompt, answer)}, 1, device, warm=False)
        coalitions, truth = 1 + PERMUTATIONS * SOURCES, answers["BONES"][0]
        error = (found["captum"][0] - truth).abs().sum() / truth.abs().sum()
        note = f"{took['captum']:.0f} s for {coalitions:.0f} coalitions, with a relative L1 of {error:.2f}"
        slower = took["captum"] / coalitions / (seconds["BONES"] / 2**SOURCES)
        yield f"  captum: {1000 * took['captum'] / coalitions:.0f} ms, {slower:.1f} x BONES's time; {note}"


def by_captum(model: LanguageModel, prompt: Prompt, answer: list[int], seed: int) -> Any:
    """Runs `LLMAttribution` with Shapley value sampling on the same prompts. Each takes one pass."""
    from captum.attr import LLMAttribution, ShapleyValueSampling, TextTemplateInput

    def text(*sources: str) -> str:
        return str(model.tokenizer.decode(model.prompt_tokens(prompt, [list(map(bool, sources))])[0]))

    torch.manual_seed(seed)
    method = LLMAttribution(ShapleyValueSampling(model.model), model.tokenizer)
    found = method.attribute(
        TextTemplateInput(text, prompt.sources),
        torch.tensor(answer),
        n_samples=PERMUTATIONS,
        forward_in_tokens=False,
    )
    return np.asarray(found.seq_attr.cpu(), np.float64)
