"""Builds the problem of `explain_prompt`, and the problems of its answer's spans."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import compress
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bones.games.index import Index
from bones.modalities.common.pipelines import is_instance_of
from bones.modalities.plain.plan import PlainPlan
from bones.modalities.plain.source import PlainGame
from bones.modalities.prompt.game import LogProbability, PromptGame
from bones.modalities.prompt.language_model import LanguageModel
from bones.modalities.prompt.prompts import TEMPLATE, Prompt, checked_template, source_pieces
from bones.modalities.prompt.record import ScoredPrompt
from bones.modalities.text.model_files import CAUSAL_LM, load_model, quiet_transformers
from bones.modalities.text.tokens import checked_text
from bones.problem.call import LibraryCall, PreparedCall, PromptInputs, ResultLabels
from bones.problem.plan import ProblemSpec
from bones.problem.settings import GameSettings, ReferenceSettings, index_settings
from bones.support.console import say
from bones.support.errors import BonesError, reworded
from bones.support.runtime import choose_device

_MOST_NOISE, _ROUNDING = 0.01, 1e-5


class GivenAnswerPlan(PlainPlan):
    """A language model's game is already built, so it is planned as a plain game."""

    output, usual_budget = LogProbability(), 64


def scored_prompt(inputs: PromptInputs) -> ScoredPrompt:
    """Validates the prompt, loads the model, and generates the answer unless it is given."""
    if (answer := inputs.answer) is not None:  # It stays as it is, since spans count its characters.
        checked_text("The answer", answer)
    prompt = Prompt(source_pieces(inputs.sources), checked_text("The question", inputs.question), answer)
    if isinstance(inputs.sources, str) and len(prompt.pieces) == 1:
        say(f"  The text {inputs.sources!r:.40} is one sentence, and so the only source. A list gives more")
    Index.of(inputs.index, inputs.order).require_few_terms(len(prompt.pieces))
    if (model := _language_model(inputs)) is None:
        if answer is None:
            raise BonesError("A function can only score an answer, so give the answer to explain.")
        return _repeatable(ScoredPrompt(prompt, partial(_function_scores, inputs.model, prompt), None))
    if answer is None:
        prompt = replace(prompt, answer=(answer := model.generate(prompt, inputs.max_new_tokens)))
        say(f"  The model answers: {answer}")
    return ScoredPrompt(prompt, model.scorer(prompt), model.answer_tokens(answer)[1])


def _repeatable(scored: ScoredPrompt) -> ScoredPrompt:
    """Calls a function a second time on all sources, since noise would pass for their effects."""
    assert scored.scorer is not None
    ends = np.array([[False], [True]]).repeat(len(scored.prompt.pieces), 1)
    (empty, full), again = scored.scores(ends).ravel(), scored.scorer(ends[1:]).item()
    if abs(again - full) > _MOST_NOISE * abs(full - empty) + _ROUNDING * abs(full):
        raise BonesError(
            f"The function gave {full:.6g} and then {again:.6g} for the same sources, so it defines no game. "
            "Score without sampling, or average several calls."
        )
    return scored


def _language_model(inputs: PromptInputs) -> LanguageModel | None:
    """Returns None for a function that scores an answer."""
    model, tokenizer = inputs.model, inputs.tokenizer
    template = checked_template(TEMPLATE if inputs.template is None else inputs.template)
    if isinstance(model, str | PathLike):
        loaded = load_model(str(model), CAUSAL_LM, "model")
        model, tokenizer = loaded.model.to(choose_device(inputs.device)), tokenizer or loaded.tokenizer
    elif isinstance(model, tuple | list) and len(model) == 2:
        model, tokenizer = model
    elif is_instance_of(model, "Pipeline") and hasattr(model, "tokenizer"):
        model, tokenizer = model.model, tokenizer or model.tokenizer
    if not (isinstance(model, torch.nn.Module) and hasattr(model, "config")):
        if not callable(model):
            raise BonesError(
                f"model must be a causal language model, its name or a function, not {model!r:.50}."
            )
        if inputs.template is not None or tokenizer is not None:
            raise BonesError(
                "template and tokenizer apply to a language model. A function builds its own prompt."
            )
        return None
    if not hasattr(model, "generate") or getattr(model.config, "is_encoder_decoder", False):
        raise BonesError(
            f"A {type(model).__name__} is not a causal language model. Give a function that calls it."
        )
    if tokenizer is None or isinstance(tokenizer, str | PathLike):
        from transformers import AutoTokenizer

        name = tokenizer or model.name_or_path
        with reworded("The model's tokenizer was not found. Give it as tokenizer="), quiet_transformers():
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    if not getattr(tokenizer, "is_fast", False) or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise BonesError(
            "The tokenizer has no words, or does not map its tokens to characters. Give tokenizer=."
        )
    return LanguageModel(model, tokenizer, template)


def _function_scores(
    function: Callable[..., Any], prompt: Prompt, keep: NDArray[np.bool_]
) -> NDArray[np.float64]:
    scores = np.empty((len(keep), 1))
    for score, coalition in zip(scores, keep, strict=True):
        sources = list(compress(prompt.sources, coalition))
        with reworded(f"function(sources, question, answer) gave no number for {len(sources)} source(s)"):
            score[0] = float(function(sources, prompt.question, prompt.answer))
        if not np.isfinite(score[0]):
            raise BonesError(
                f"The function returned {score[0]} for the sources {np.flatnonzero(coalition).tolist()}."
            )
    return scores


def _prepare(inputs: PromptInputs) -> PreparedCall:
    """`inputs.model` is the result of `scored_prompt`, or a span of it."""
    scored: ScoredPrompt = inputs.model
    prompt, has_tokens = scored.prompt, scored.token_ends is not None
    game = PromptGame([scored.scores], [len(prompt.pieces)], torch.tensor([len(scored.tokens)]))
    spec = ProblemSpec(
        PlainGame(game=game, x=torch.zeros(1, 1, dtype=torch.long), key=None),
        game=GameSettings(**index_settings(Index.of(inputs.index, inputs.order))),
        reference=ReferenceSettings("none"),
        use_cache=False,
        plan_type=GivenAnswerPlan if has_tokens else None,
    )
    shown = {"pieces": prompt.pieces, "question": prompt.question, "answer": prompt.answer}
    return PreparedCall(spec, ResultLabels(shown=[shown | {"answer_span": scored.span, "removal": "delete"}]))


CALL = LibraryCall(PromptInputs, _prepare)
