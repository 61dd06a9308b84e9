"""The classifier as a function of token embeddings, for gradient-based explainers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bones.explainers.base import Task
from bones.explainers.whitebox.base import DifferentiablePart, EncodedBatch
from bones.games.players import Groups
from bones.modalities.text.networks.packed import can_be_packed
from bones.modalities.text.tokens import ID, OWNER, PADDING
from bones.models.shortcuts import reproduces

_PADDED_LENGTHS = [factor * 2**power for power in range(3, 16) for factor in (2, 3)]
_TEST_TEXTS = 8
_PADDING_BIAS = -1e4  # This attention bias gives a padding token a weight of exactly 0.


class FromEmbeddings(nn.Module):
    """Maps embeddings [N, L, W + 1] to logits [N, C]. The last channel is 1 for a token, 0 for padding."""

    def __init__(self, model: Any, bf16: bool) -> None:
        super().__init__()
        self.model, self.bf16 = model, bf16

    def forward(self, inputs: Tensor) -> Tensor:
        # An additive mask is linear in the input, so DeepSHAP can trace it.
        mask = _PADDING_BIAS * (1 - inputs[:, None, None, :, -1]) if can_be_packed(self.model) else None
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=self.bf16):
            return self.model(inputs_embeds=inputs[..., :-1], attention_mask=mask)[0].float()

    def in_full_precision(self) -> "FromEmbeddings":
        """Returns a float32 copy that shares these weights."""
        return FromEmbeddings(self.model, bf16=False)


class TokenPlayers(Groups):
    """The spans of one text, as groups of its tokens."""

    def per_input(self, parts: Tensor) -> Tensor:
        """Sums attributions [..., L, W + 1] over the channels: [..., L]."""
        return parts.double().sum(-1)


class EmbeddedTexts(DifferentiablePart):
    """A text's baseline replaces each word's embedding with the mask token's, or with zero if there is none.

    For BERT-like models, texts are padded to one of a few lengths. Other models get no padding, because GPT-2
    would read a padding embedding as the last token.
    """

    def __init__(self, task: Task) -> None:
        self.task = task
        classifier: Any = task.blackbox.network
        self.classifier, self.network = classifier, FromEmbeddings(classifier.model, classifier.bf16)
        self.model = replace(task.blackbox, network=self.network)
        self.has_few_shapes = can_be_packed(classifier.model)
        longest: int = classifier.longest
        self.lengths = [*(length for length in _PADDED_LENGTHS if length < longest), longest]

    def batches(self, x: Tensor) -> Iterator[EncodedBatch]:
        embed, mask_id = self.classifier.model.get_input_embeddings(), self.classifier.mask_id
        for index, text in enumerate(x):
            ids, owners = text[text[:, OWNER] != PADDING][:, [ID, OWNER]].T
            original = embed(ids)
            masked = torch.zeros_like(original) if mask_id is None else embed(torch.full_like(ids, mask_id))
            baseline = torch.where(owners[:, None] >= 0, masked, original)
            pair = torch.stack([original + self._position_correction(ids), baseline])
            fitting = next(length for length in self.lengths if length >= len(ids))
            spare = fitting - len(ids) if self.has_few_shapes else 0
            pair = functional.pad(functional.pad(pair, (0, 1), value=1), (0, 0, 0, spare))
            # Padding and special tokens equal their baseline, unless their position has shifted.
            spans = owners.clamp(min=0).cummax(0).values.tolist()
            players = TokenPlayers(self.task.players.names, (*spans, *[0] * spare))
            yield EncodedBatch(slice(index, index + 1), pair[:1], pair[1:], players)

    def _position_correction(self, ids: Tensor) -> Tensor | int:
        """Corrects RoBERTa's position embeddings, which skip a <pad> id but cannot detect its embedding."""
        embeddings = getattr(self.classifier.model.base_model, "embeddings", None)
        table: Any = getattr(embeddings, "position_embeddings", None)
        if (padding := getattr(table, "padding_idx", None)) is None or (counted := ids != padding).all():
            return 0
        consecutive = torch.arange(1, 1 + len(ids), device=ids.device)
        return table(padding + counted.cumsum(0) * counted) - table(padding + consecutive)  # type: ignore[no-any-return]

    def examples(self) -> list[Tensor]:
        token = next(self.batches(self.samples[:1])).background[:, :1]
        return [token.repeat(1, length, 1) for length in self.lengths]

    @torch.no_grad()
    def unsupported(self, name: str) -> str | None:
        texts, network = self.samples[:_TEST_TEXTS], self.network.in_full_precision()
        if len(texts) == 1:  # The test needs outputs that differ, so the text is joined by other words.
            texts = texts.repeat(2, 1, 1)
            texts[1, texts[1, :, OWNER] >= 0, ID] //= 2
        with suppress(Exception):
            from_embeddings = torch.cat([network(batch.x) for batch in self.batches(texts)])
            if reproduces(from_embeddings, self.classifier.logits(texts)):
                return None
        return f"{name} needs a model that accepts embeddings instead of tokens, and this one does not"
