"""Builds the problem of `explain` and `compare` from a model of texts. The players are words."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from bones.explainers.neural.sampler.explainer import MOST_PLAYERS
from bones.games.players import Players
from bones.modalities.common.given_problem import given_outputs, given_problem
from bones.modalities.common.pipelines import is_instance_of
from bones.modalities.common.targets import has_index, targets_of_each
from bones.modalities.text.game import Delete, Mask
from bones.modalities.text.tokens import OWNER, PADDING, Tokenised, checked_text, padded
from bones.modalities.text.user_models import TextFunction, TextModel, with_text_model
from bones.problem.call import LibraryCall, ModelInputs, PreparedCall, ResultLabels
from bones.problem.in_memory import InMemoryPlan, Instances
from bones.support.discovery import built_in_options
from bones.support.errors import BonesError, first_few, reworded

_NOT_FOR_TEXTS = (
    *("background", "background_weights", "train", "groups", "takes"),
    *("grid", "segments", "preprocess"),
)


class GivenTexts(Instances):
    modality = "text"


class GivenTextsPlan(InMemoryPlan):
    removals, dataset_type = (Mask, Delete), GivenTexts


def _is_text(inputs: ModelInputs) -> bool:
    """A list of strings is one row of a table if the background can have the same columns."""
    model, x, background = inputs.model, inputs.x, inputs.background
    if isinstance(model, TextModel) or is_instance_of(model, "TextClassificationPipeline"):
        return True
    if x is None:
        return background is None and _takes_texts(inputs)
    if not _are_strings(x):
        return isinstance(x, str)
    is_other_length = _are_strings(background) and len(background) != len(x)
    return background is None or isinstance(background, str) or is_other_length


def _are_strings(given: Any) -> bool:
    """A missing text among others is refused later, with its position."""
    is_flat = isinstance(given, list | tuple) or getattr(given, "ndim", None) == 1
    return is_flat and {isinstance(each, str) for each in given if _is_given(each)} == {True}


def _is_given(cell: object) -> bool:
    return not (pd.api.types.is_scalar(cell) and pd.isna(cell))


def _takes_texts(inputs: ModelInputs) -> bool:
    """`fit` may be given nothing but a model, which only a trial tells from one that lacks its background."""
    with suppress(Exception):
        model = with_text_model(inputs).model
        network, tokens = model.network([model.words("A text.", "")])
        return bool(network(padded(tokens * 3)).isfinite().all())
    return False


def _texts(inputs: ModelInputs) -> tuple[list[Any], list[str], list[Tokenised]]:
    """Validates `x`, and returns its labels, its texts and their words."""
    given = [inputs.x] if isinstance(inputs.x, str) else inputs.x
    if not (isinstance(given, list | tuple) or getattr(given, "ndim", None) == 1) or not len(given):
        raise BonesError(f"x must be a text or a list of texts, not {given!r:.50}.")
    found = []
    for position, text in enumerate(given):
        checked_text(subject := "The text" if len(given) == 1 else f"Text {position}", text)
        found.append(words := inputs.model.words(str(text), subject))
        if len(words.spans) > MOST_PLAYERS:
            raise BonesError(f"{subject} has {len(words.spans):,} words, and the limit is {MOST_PLAYERS:,}.")
    return list(given.index if isinstance(given, pd.Series) else range(len(given))), list(given), found


def _converted(inputs: ModelInputs) -> ModelInputs:
    if isinstance(inputs.background, str) and inputs.background in built_in_options("explainer"):
        raise BonesError(
            f"Texts take no background. For an explainer, write explainer={inputs.background!r}."
        )
    inputs.refuse(_NOT_FOR_TEXTS, "texts, whose words are masked or deleted")
    inputs = with_text_model(inputs)
    inputs.model.removal(inputs.removal)
    return inputs


def _separate(inputs: ModelInputs) -> tuple[ModelInputs, Sequence[tuple[Any, ModelInputs]]]:
    if (inputs := _converted(inputs)).x is None:
        return inputs, []
    labels, texts, _ = _texts(inputs)
    each = zip(labels, texts, targets_of_each(inputs.target, len(texts)), strict=True)
    return inputs, [(label, replace(inputs, x=text, target=target)) for label, text, target in each]


def _prepare(inputs: ModelInputs) -> PreparedCall:
    model: TextModel = (inputs := _converted(inputs)).model
    labels, _, texts = _texts(inputs)
    (network, tokens), function = model.network(texts), model.function
    x, sizes = padded(tokens), tuple(len(text.spans) for text in texts)
    trial = x[[0, 0]]
    trial[1, :, OWNER].masked_fill_(trial[1, :, OWNER] >= (sizes[0] + 1) // 2, PADDING)
    if isinstance(network, TextFunction):
        with reworded("The model failed on a list of texts"):
            network(trial)
        function = replace(function, classes=network.labels or function.classes)
    outputs = given_outputs(inputs, function, network, trial)
    if isinstance(network, TextFunction) and network.is_unordered and has_index(inputs.target, outputs.names):
        names = first_few(outputs.names, 12)
        raise BonesError(f"The function's labels have no order, so target must name one of them: {names}.")
    players = Players(tuple(f"word {number}" for number in range(1, max(sizes) + 1)))
    shortest = x[[sizes.index(min(sizes))]]  # Gradient methods try the model on the background.
    spec = given_problem(
        inputs, GivenTextsPlan, outputs, x, shortest, players, model.removal(inputs.removal), sizes
    )
    removal = getattr(spec.removal, "name", spec.game.removal)
    shown = [{"pieces": text.spans, "removal": removal} for text in texts]
    return PreparedCall(spec, ResultLabels(labels, None, outputs.names, shown=shown))


CALL = LibraryCall(ModelInputs, _prepare, _is_text, _separate)
