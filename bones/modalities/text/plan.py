"""The plan for texts."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.games.enumeration import enumerated_rows
from bones.games.players import Players
from bones.modalities.text.dataset import LabelledTexts, TextDataset
from bones.modalities.text.game import Delete, Mask, TextRemoval
from bones.modalities.text.tokens import ID, Tokenised, TokenisedTexts, padded, tokenised
from bones.models.blackbox import BlackBox
from bones.models.dataset import Dataset, Split
from bones.problem.model_plan import ModelPlan
from bones.problem.plan import BuiltGame
from bones.problem.removal import Removal
from bones.support.console import say
from bones.support.errors import BonesError, reworded

_MOST_EXACT_SPANS = {"cpu": 12, "cuda": 16}


@dataclass(frozen=True)
class UsableTexts(Dataset[TokenisedTexts]):
    """The texts of the `whole` dataset that have enough words, and fit the model."""

    modality = "text"

    whole: TextDataset

    @property
    def digest(self) -> str:
        return self.whole.digest


class TextPlan(ModelPlan):
    """Players are `game.spans` runs of whole words, or else the words themselves.

    Texts that are too short or too long are not drawn.
    """

    removals = (Mask, Delete)
    usual_blackbox, usual_count, instance_word = "distilbert", 20, "text"

    dataset: UsableTexts

    def prepared(self, dataset: TextDataset) -> UsableTexts:
        self.recipe.link(dataset.classes)  # Labels that differ are refused before any long work.
        self.left_out: Counter[str] = Counter()
        train, validation = self._usable(dataset.train), self._usable(dataset.validation)
        total, reasons = len(dataset.train) + len(dataset.validation), self._reasons()
        if not len(validation) or not len(train):
            split = "training" if len(validation) else "validation"
            raise BonesError(f"No {split} text can be explained. Of all {total:,} texts, {reasons}.")
        if reasons:
            say(f"  {len(train) + len(validation):,} of {total:,} texts can be drawn: {reasons}")
        about: dict[str, Any] = {key: getattr(dataset, key) for key in ("classes", "url", "inferred")}
        return UsableTexts(train, validation, dataset, **about)

    def _usable(self, labelled: LabelledTexts) -> Split[TokenisedTexts]:
        loaded, texts, labels = self.recipe.loaded, [], []
        encoded = tokenised(loaded.tokenizer, [text for text, _ in labelled], self.spec.game.spans)
        most = loaded.most_tokens
        for (written, label), text in zip(labelled, encoded, strict=True):
            if reason := self._reason_to_skip(written, text, most):
                self.left_out[reason] += 1
            else:
                self._require_embeddings(text)
                texts.append(text)
                labels.append(label)
        return Split(TokenisedTexts(texts), torch.tensor(labels, dtype=torch.long))

    def _reason_to_skip(self, written: str, text: Tokenised, most_tokens: int) -> str | None:
        if len(text.spans) < (self.spec.game.spans or self.index.order):
            return "too_short" if written.strip() else "empty"
        return "too_long" if len(text.tokens) > most_tokens else None

    def _require_embeddings(self, text: Tokenised) -> None:
        loaded, largest = self.recipe.loaded, int(text.tokens[:, ID].max(initial=0))
        if largest >= loaded.vocabulary_size:
            raise BonesError(
                f"The tokenizer of blackbox.path={self.recipe.path} does not fit its model: a text has the "
                f"token {loaded.tokenizer.convert_ids_to_tokens(largest)!r}, which is number {largest:,}, "
                f"and the model has {loaded.vocabulary_size:,} embeddings."
            )

    def _reasons(self) -> str:
        spans, most = self.spec.game.spans, self.recipe.loaded.most_tokens
        needed = f"game.spans={spans}" if spans else f"game.order={self.index.order}"
        reasons = [
            (self.left_out["too_short"], "has", "have", f"fewer words than {needed}"),
            (self.left_out["empty"], "is", "are", "empty"),
            (self.left_out["too_long"], "is", "are", f"longer than the model's {most:,} tokens"),
        ]
        return ", ".join(
            f"{count:,} {singular if count == 1 else plural} {reason}"
            for count, singular, plural, reason in reasons
            if count
        )

    def unmet_need(self, rule: Removal) -> str | None:
        return rule.unmet_need(self.recipe.loaded.tokenizer) if isinstance(rule, TextRemoval) else None

    def choose_background(self) -> Tensor:
        """Returns the empty text. Only its device is used, since a word's replacement depends on the text."""
        return padded([tokenised(self.recipe.loaded.tokenizer, [""], 1)[0].tokens])

    def prepare_removal(self, blackbox: BlackBox) -> list[object]:
        with reworded(f"blackbox.path={self.recipe.path} fails on the texts"):
            return super().prepare_removal(blackbox)

    def choose_players(self) -> Players:
        self.set_sizes(list(map(len, self.spans())), "span" if self.spec.game.spans else "word")
        return self.players

    def task(self, built: BuiltGame, budget: int | str, components: Tensor | None = None) -> Task:
        """With words as players, other texts have other players, so there is nothing to train on."""
        task = super().task(built, budget, components)
        x = self.x.to(self.spec.device, copy=True)
        return task if self.spec.game.spans else replace(task, train=x[:0], background=x[:1])

    def most_exact_rows(self) -> float:
        usual = enumerated_rows(len(self.x), _MOST_EXACT_SPANS[self.spec.device.type])
        return self.spec.reference.max_rows or usual

    def describe_game(self) -> list[str]:
        return [self.counted_players("span" if self.spec.game.spans else "word"), *super().describe_game()]

    def params(self) -> dict[str, object]:
        reasons = ("empty", "too_short", "too_long")
        return super().params() | {f"texts_{reason}": self.left_out[reason] for reason in reasons}

    def spans(self) -> list[tuple[str, ...]]:
        """Returns the words of each instance's players."""
        indices = self.drawn_indices("validation", len(self.x), "instances").tolist()
        return [self.dataset.validation.x.texts[index].spans for index in indices]

    def arrays(self, estimate: Estimate) -> dict[str, Any]:
        return {"spans": [[*each, *[""] * (len(self.players) - len(each))] for each in self.spans()]}


PLAN = TextPlan
