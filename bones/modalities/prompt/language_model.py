"""A causal language model, which generates an answer and scores it under each coalition of the sources."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bones.modalities.prompt.prompts import Prompt
from bones.modalities.prompt.scoring import Ids, plain_scores, shared_scores
from bones.modalities.text.model_files import most_tokens, quiet_transformers
from bones.models.shortcuts import SHARE_IN_WIDE_GAMES, reproduces
from bones.support.console import say, warn
from bones.support.errors import BonesError, describe, reworded

Scorer = Callable[[NDArray[np.bool_]], NDArray[np.float64]]
"""Maps coalitions [M, d] to the log-probabilities [M, T] of the answer's tokens."""

_WITHOUT_CHAT = "{}\n\nAnswer: "
_ROUNDING_STEPS = 4
_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


@dataclass(frozen=True)
class LanguageModel:
    """A transformers `model` and its `tokenizer`. `template` words the user's message."""

    model: Any
    tokenizer: Any
    template: str

    def __post_init__(self) -> None:
        """A masked language model loads as a causal one too, but it would read the answer that it scores."""
        ids = self._tokens("Is it so?")
        with self._evaluating():
            answers = [ids[0], *ids], [ids[0], *ids[::-1]]
            first, other = (plain_scores(self.model, [ids], answer)[0, 0] for answer in answers)
        if (first - other).abs() > self._tolerance * (1 + first.abs()):
            name = type(self.model).__name__
            raise BonesError(f"A {name} looks at later tokens, so it is not a causal language model.")

    def generate(self, prompt: Prompt, max_new_tokens: int) -> str:
        """Returns the greedy answer from all sources."""
        ids = torch.tensor([self._full_prompt(prompt, 1)], device=self.model.device)
        limit = min(max_new_tokens, most_tokens(self.model, self.tokenizer) - ids.shape[1])
        options = {"attention_mask": torch.ones_like(ids), "max_new_tokens": limit, **_GREEDY}
        with self._evaluating(), quiet_transformers():
            new = self.model.generate(ids, **options)[0, ids.shape[1] :]
        answer: str = self.tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        if not answer.strip():
            raise BonesError("The model's answer is empty, so there is nothing to explain. Give an answer.")
        if len(new) == limit and new[-1].item() not in self.tokenizer.all_special_ids:
            say(f"  The answer is cut off after {limit} tokens")
        return answer.strip()

    def answer_tokens(self, answer: str) -> tuple[Ids, list[int]]:
        """Returns the answer's tokens, and the position in the answer at which each one ends."""
        # The line break stands for the prompt. Without it, some tokenizers would start with a space.
        lead = "\n " if self._chat("")[-1] == " " else "\n"
        options = {"add_special_tokens": False, "split_special_tokens": True, "return_offsets_mapping": True}
        encoded = self.tokenizer(lead + answer.strip(), verbose=False, **options)
        located = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        indent = len(answer) - len(answer.lstrip())
        tokens = [(token, indent + max(0, end - len(lead))) for token, (_, end) in located if end > 1]
        return [token for token, _ in tokens], [end for _, end in tokens]

    def prompt_tokens(self, prompt: Prompt, coalitions: Sequence[Sequence[bool]]) -> list[Ids]:
        """Tokenises each coalition's whole prompt, as the model would receive it."""
        return [self._tokens(prompt.message(keep, self.template)) for keep in coalitions]

    def scorer(self, prompt: Prompt) -> Scorer:
        """Returns the function that scores the prompt's answer. It shares prefixes if the model allows."""
        assert prompt.answer is not None
        answer, _ = self.answer_tokens(prompt.answer)
        self._full_prompt(prompt, len(answer))
        score = shared_scores if self._can_share(prompt, answer) else plain_scores

        def scores(keep: NDArray[np.bool_]) -> NDArray[np.float64]:
            with self._evaluating():
                return score(self.model, self.prompt_tokens(prompt, keep.tolist()), answer).numpy()

        return scores

    @property
    def _tolerance(self) -> float:
        """The relative difference between two passes that rounding can explain."""
        return max(SHARE_IN_WIDE_GAMES, _ROUNDING_STEPS * torch.finfo(self.model.dtype).eps)

    def _can_share(self, prompt: Prompt, answer: Ids) -> bool:
        """Tries each prompt, since a model may differ only on long ones, as under a sliding window."""
        positions = np.arange(len(prompt.pieces))
        trial = [positions >= 0, positions < 0, positions % 2 == 0, positions % 3 != 1]
        prompts = self.prompt_tokens(prompt, np.unique(trial, axis=0).tolist())
        with self._evaluating():
            expected = plain_scores(self.model, prompts, answer).sum(1, keepdim=True)
            try:
                found = shared_scores(self.model, prompts, answer).sum(1, keepdim=True)
                if not reproduces(found, expected, self._tolerance):
                    raise ArithmeticError("it disagrees with the model")
            except Exception as error:
                warn(f"the key-value cache is not shared between coalitions ({describe(error)[:200]}).")
                return False
        return True

    def _full_prompt(self, prompt: Prompt, answer_length: int) -> Ids:
        (ids,) = self.prompt_tokens(prompt, [[True] * len(prompt.pieces)])
        if (length := len(ids) + answer_length) > (most := most_tokens(self.model, self.tokenizer)):
            raise BonesError(
                f"The prompt{prompt.name and ' '}{prompt.name} and its answer need {length:,} tokens, and "
                f"the model takes {most:,}. Nothing is cut off, so give fewer or shorter sources."
            )
        return ids

    def _chat(self, message: str) -> str:
        if not self.tokenizer.chat_template:
            return _WITHOUT_CHAT.format(message)
        turns = [{"role": "user", "content": message}]
        return str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

    def _tokens(self, message: str) -> Ids:
        """A special token that is written in the message stays text, so a source cannot end the turn."""
        text, has_chat = self._chat(message).rstrip(" "), bool(self.tokenizer.chat_template)
        encode = partial(self.tokenizer.encode, add_special_tokens=not has_chat, verbose=False)
        if not has_chat:
            return list(encode(text, split_special_tokens=True))
        specials = (each.content for each in self.tokenizer.added_tokens_decoder.values() if each.special)
        if not any(special in message for special in specials):
            return list(encode(text))
        before, written, after = text.partition(message.strip())
        return [*encode(before), *encode(written, split_special_tokens=True), *encode(after)]

    @contextmanager
    def _evaluating(self) -> Iterator[None]:
        """Turns dropout off, and afterwards leaves a user's model as it was."""
        training = [module for module in self.model.modules() if module.training]
        self.model.eval()
        try:
            with reworded("The language model failed"):
                yield
        finally:
            for module in training:
                module.training = True
