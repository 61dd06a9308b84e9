"""The game on a text, and the two ways to remove its words."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bones.games.game import Game
from bones.games.masked import MaskedGame
from bones.games.model import Model
from bones.games.players import Players
from bones.modalities.text.networks.classifier import stand_in_for_nothing
from bones.modalities.text.tokens import ID, OWNER, PADDING, padded, tokenised
from bones.models.blackbox import BlackBox
from bones.problem.removal import Removal
from bones.support.errors import reworded
from bones.support.runtime import stream

_CPU_ROWS, _GPU_ROWS = 1024, 16_384
_CPU_GRADIENT_TOKENS, _GPU_GRADIENT_TOKENS = 2048, 2**16


class WithoutWords(nn.Module):
    """Texts [B, 1, L, 3] and kept players [B, M, d] -> logits [B, M, C].

    A removed word's tokens have their `field` set to `value`: the id to the mask's, or the owner to padding.
    """

    def __init__(self, classifier: nn.Module, field: int, value: int) -> None:
        super().__init__()
        self.classifier, self.field, self.value = classifier, field, value

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        return self.classifier(self.texts(x, keep)).unflatten(0, keep.shape[:2])

    def texts(self, x: Tensor, keep: Tensor) -> Tensor:
        """What the classifier is given: [B M, L, 3]."""
        texts = x.repeat(1, keep.shape[1], 1, 1)
        owners = texts[..., OWNER]
        removed = (owners >= 0) & ~keep.gather(2, owners.clamp(min=0))
        texts[..., self.field].masked_fill_(removed, self.value)
        return texts.flatten(0, 1)


class TextGame(MaskedGame):
    """Texts have up to `longest` tokens. Under masking, the empty coalition depends on their number."""

    def __init__(
        self, model: Model, players: Players, classes: int, longest: int, device: torch.device
    ) -> None:
        super().__init__(model, players, classes)
        is_cuda = device.type == "cuda"
        self.chunk_rows = self.checkpoint_rows = _GPU_ROWS if is_cuda else _CPU_ROWS
        self.gradient_rows = max(1, (_GPU_GRADIENT_TOKENS if is_cuda else _CPU_GRADIENT_TOKENS) // longest)

    def batch_size(self, rows_per_instance: float) -> int:
        return min(
            super().batch_size(rows_per_instance), max(1, int(self.chunk_rows / max(1, rows_per_instance)))
        )


class TextRemoval(Removal):
    """The special tokens that the tokenizer adds always stay."""

    field: ClassVar[int]

    def background(self) -> Tensor:
        """The empty text. Only its device is of use: what stands in for a word depends on the instance."""
        return padded([tokenised(self.plan.recipe.loaded.tokenizer, [""], 1)[0].tokens])

    def prepare(self, blackbox: BlackBox) -> list[str]:
        """Tries the fast path on each instance: whole, with some of its spans, and with none."""
        classifier: Any = blackbox.network
        x = self.plan.x.to(self.plan.spec.device)
        noise = stream(0, "shortcut trial").random((len(x), 1, len(self.plan.players)))
        keep = (torch.from_numpy(noise) < torch.tensor([[1], [0.5], [0]])).to(x.device)
        texts = self._without_words(classifier).texts(x[:, None], keep)
        with reworded(f"blackbox.path={self.plan.recipe.path} fails on the texts"):
            classifier.try_fast_path(texts, lambda logits: blackbox.link(logits, self.plan.output))
        return []

    def _without_words(self, classifier: Any) -> WithoutWords:
        return WithoutWords(classifier, self.field, classifier.mask_id if self.field == ID else PADDING)

    def game(self, model: Model, players: Players) -> Game:
        classifier: Any = model.network
        removing = replace(model, network=self._without_words(classifier))
        return TextGame(
            removing, players, len(self.plan.dataset.classes), classifier.longest, self.plan.spec.device
        )


class Mask(TextRemoval):
    """Each of a word's tokens becomes the mask token, so the others keep their positions."""

    name, field = "mask", ID

    def unmet_need(self) -> str | None:
        has_mask = self.plan.recipe.loaded.tokenizer.mask_token_id is not None
        return (
            None if has_mask else "a model with a mask token, and this one has none. Use game.removal=delete."
        )


class Delete(TextRemoval):
    """A word's tokens are left out, and the others close up."""

    name, field = "delete", OWNER

    def unmet_need(self) -> str | None:
        tokenizer = self.plan.recipe.loaded.tokenizer
        if tokenizer.num_special_tokens_to_add() or stand_in_for_nothing(tokenizer) is not None:
            return None
        return "a token to stand for the empty text, and this model has no start, end or padding token."
