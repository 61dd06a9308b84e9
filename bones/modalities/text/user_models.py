"""Converts a user's pipeline or function of texts into a network on token tensors."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import regex
from numpy.typing import NDArray
from torch import Tensor, nn

from bones.modalities.common.pipelines import is_instance_of, with_pipeline_scores
from bones.modalities.table.user_models.predict_functions import PredictFunction, predict_function_of
from bones.modalities.text.game import Delete, Mask
from bones.modalities.text.model_files import LoadedModel
from bones.modalities.text.networks.classifier import TextClassifier
from bones.modalities.text.tokens import ID, OWNER, PADDING, Tokenised, tokenised, word_ends
from bones.models.networks.numpy_module import NumpyModule
from bones.problem.call import ModelInputs
from bones.support.errors import BonesError, reworded

_WRAP_IT = "Give a text-classification pipeline, or a function from a list of texts to their scores."
_LACKS_LABELS = (
    "The function returns only each text's best labels, and every label's score is needed. Give the pipeline "
    "itself, or call it with top_k=None."
)


@dataclass(frozen=True)
class TextModel:
    """A user's `function`. A pipeline also has a frozen copy of its model, which runs in its place."""

    function: PredictFunction
    loaded: LoadedModel | None = None

    def removal(self, asked: object) -> str:
        """Returns the name of the rule that removes a word: the `asked` one, or else masking if possible."""
        needs = {"mask": "a pipeline, whose tokenizer has the mask token.", "delete": None}
        if self.loaded:
            needs = {rule.name: rule.unmet_need(self.loaded.tokenizer) for rule in (Mask(), Delete())}
        name = asked if isinstance(asked, str) else "delete" if needs["mask"] else "mask"
        if name not in needs:
            raise BonesError(f"removal must be 'mask', 'delete' or a Removal of yours, not {name!r}.")
        if need := needs[name]:
            raise BonesError(f"removal={name!r} needs {need.replace('game.removal=delete', 'deletion')}")
        return name

    def words(self, text: str, subject: str) -> Tokenised:
        """Returns a text's words and tokens. A function's tokens are its words, numbered from 0."""
        if self.loaded is None:
            ends = word_ends(text, [each.span() for each in regex.finditer(r"\X", text)])
            words = tuple(text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)]))
            return Tokenised(np.array([[at, 0, at] for at in range(len(words))], np.int32), words)
        (found,) = tokenised(self.loaded.tokenizer, [text], None)
        if len(found.tokens) > self.loaded.most_tokens:
            raise BonesError(
                f"{subject} is too long for the model: it has {len(found.tokens):,} tokens, and the model "
                f"takes {self.loaded.most_tokens:,}. Nothing is cut off, so shorten it or split it."
            )
        return found

    def network(self, texts: Sequence[Tokenised]) -> tuple[nn.Module, list[NDArray[np.int32]]]:
        """Returns the network on the CPU, and the texts' tokens [L, 3] as it takes them."""
        tokens = [text.tokens.copy() for text in texts]
        if self.loaded:
            model, longest = self.loaded.model.cpu(), max(map(len, tokens))
            return TextClassifier(model, self.loaded.tokenizer, longest, bf16=False), tokens
        words: list[str] = []
        for text, rows in zip(texts, tokens, strict=True):
            rows[:, ID] += len(words)
            words += text.spans
        return TextFunction(self.function, words, max(map(len, tokens))), tokens


def with_text_model(inputs: ModelInputs) -> ModelInputs:
    """Returns the inputs with a `TextModel` in place of the user's model."""
    if isinstance(model := inputs.model, TextModel):
        return inputs
    if is_instance_of(model, "TextClassificationPipeline"):
        if not getattr(model.tokenizer, "is_fast", False):
            raise BonesError(f"The pipeline's tokenizer does not map its tokens to words. {_WRAP_IT}")
        with reworded("The pipeline's model cannot be copied"):
            frozen = deepcopy(model.model).to("cpu").float().eval().requires_grad_(False)
        inputs, function = with_pipeline_scores(inputs)
        return replace(inputs, model=TextModel(function, LoadedModel(frozen, model.tokenizer)))
    if type(model).__module__.startswith("transformers."):
        raise BonesError(f"A {type(model).__name__} cannot be explained on a text as it is. {_WRAP_IT}")
    return replace(inputs, model=TextModel(predict_function_of(model)))


class TextFunction(NumpyModule):
    """Maps texts [N, L, 3] whose ids number the `words` to a function's scores for their strings.

    `labels` holds the names of the scores, once a call has shown that the function names them. Labels in
    dicts often come by score, so they are sorted by name, and marked `is_unordered`.
    """

    mask_id, is_unordered = None, False

    def __init__(self, function: PredictFunction, words: Sequence[str], longest: int) -> None:
        super().__init__(self._scores)
        self._call, self._words, self.longest = function.call, words, longest
        self.labels: list[Any] | None = None

    def __deepcopy__(self, memo: object) -> Self:
        """The function may hold a large model, or a connection that cannot be copied."""
        return self

    def forward(self, rows: Tensor) -> Tensor:
        return super().forward(rows).reshape(len(rows), -1)

    def try_fast_path(self, x: object, output: object) -> None:
        """A function has no fast path."""

    def _scores(self, x: NDArray[Any]) -> Any:
        texts = []
        for rows in x:
            kept = rows[rows[:, OWNER] != PADDING]
            text = "".join(self._words[each] for each in kept[:, ID])
            texts.append(text if len(kept) and kept[0, OWNER] == 0 else text.lstrip())
        returned = self._call(texts)
        if isinstance(returned, list) and returned and _has_labels(returned[0]):
            returned, self.is_unordered = pd.DataFrame(map(_by_label, returned)).sort_index(axis=1), True
            if returned.isna().any(axis=None) or list(returned) != (self.labels or list(returned)):
                raise BonesError(_LACKS_LABELS)
        if not isinstance(returned, pd.DataFrame):
            return returned
        self.labels = self.labels or list(returned.columns)
        return returned[self.labels].to_numpy()


def _has_labels(scores: object) -> bool:
    return isinstance(scores[0] if isinstance(scores, list) and scores else scores, Mapping)


def _by_label(scores: Any) -> Mapping[Any, Any]:
    """Takes one text's scores as a dict by label, or as a pipeline lists them."""
    if isinstance(scores, Mapping) and "label" not in scores:
        return scores
    if isinstance(scores, Mapping):
        raise BonesError(_LACKS_LABELS)
    return {each["label"]: each["score"] for each in scores}
