"""The game on a text, and the two ways to remove its words."""

from abc import abstractmethod
from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from bones.games.game import Game
from bones.games.masked import MaskedGame
from bones.games.players import Players
from bones.modalities.text.networks.classifier import empty_text_id
from bones.modalities.text.tokens import ID, OWNER, PADDING
from bones.models.blackbox import BlackBox
from bones.models.model import Model
from bones.problem.removal import Removal, RemovalContext
from bones.support.runtime import stream

_CPU_ROWS, _GPU_ROWS = 1024, 16_384
_CPU_GRADIENT_TOKENS, _GPU_GRADIENT_TOKENS = 2048, 2**16


class WithoutWords(nn.Module):
    """Maps texts [B, 1, L, 3] and coalitions [B, M, d] to logits [B, M, C].

    A removed word's tokens have their `field` set to `value`: the id to the mask's, or the owner to padding.
    """

    def __init__(self, classifier: nn.Module, field: int, value: int) -> None:
        super().__init__()
        self.classifier, self.field, self.value = classifier, field, value

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        return self.classifier(self.texts(x, keep)).unflatten(0, keep.shape[:2])

    def texts(self, x: Tensor, keep: Tensor) -> Tensor:
        """Returns the masked texts [B M, L, 3] that the classifier receives."""
        texts = x.repeat(1, keep.shape[1], 1, 1)
        owners = texts[..., OWNER]
        removed = (owners >= 0) & ~keep.gather(2, owners.clamp(min=0))
        texts[..., self.field].masked_fill_(removed, self.value)
        return texts.flatten(0, 1)


class TextGame(MaskedGame, classwise=True):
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
    """Removes words. The special tokens that the tokenizer adds are always kept."""

    field: ClassVar[int]

    @abstractmethod
    def unmet_need(self, tokenizer: Any) -> str | None:
        """Returns what the rule needs and the tokenizer lacks, if anything."""

    def prepare(self, context: RemovalContext, blackbox: BlackBox) -> list[object]:
        """Tests the fast path on each instance: whole, with some of its spans, and with none."""
        classifier: Any = blackbox.network
        x = context.x.to(context.device)
        noise = stream(0, "shortcut trial").random((len(x), 1, len(context.players)))
        keep = (torch.from_numpy(noise) < torch.tensor([[1], [0.5], [0]])).to(x.device)
        texts = self._without_words(classifier).texts(x[:, None], keep)
        classifier.try_fast_path(texts, lambda logits: context.output(logits, blackbox.link))
        return []

    def _without_words(self, classifier: Any) -> WithoutWords:
        return WithoutWords(classifier, self.field, classifier.mask_id if self.field == ID else PADDING)

    def game(self, context: RemovalContext, model: Model) -> Game:
        classifier: Any = model.network
        masked = replace(model, network=self._without_words(classifier))
        classes = len(context.dataset.classes)
        return TextGame(masked, context.players, classes, classifier.longest, context.device)


class Mask(TextRemoval):
    """Replaces each of a word's tokens with the mask token, so the other tokens keep their positions."""

    name, field = "mask", ID

    def unmet_need(self, tokenizer: Any) -> str | None:
        if tokenizer.mask_token_id is not None:
            return None
        return "a model with a mask token, and this one has none. Use game.removal=delete."


class Delete(TextRemoval):
    """Deletes a word's tokens, so the later tokens move forward."""

    name, field = "delete", OWNER

    def unmet_need(self, tokenizer: Any) -> str | None:
        if tokenizer.num_special_tokens_to_add() or empty_text_id(tokenizer) is not None:
            return None
        return "a token to represent the empty text, and this model has no start, end or padding token."
