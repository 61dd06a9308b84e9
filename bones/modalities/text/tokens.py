"""Texts as tensors [n, L, 3]. A token has an id, a type and an owner: a player, or one of two marks."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.support.runtime import CPU

ID, TYPE, OWNER = range(3)
SPECIAL, PADDING = -1, -2
_TEXTS_AT_ONCE = 1024
# Python takes these control characters for white space, but BERT deletes them and joins their neighbours.
_WORD = re.compile(r"\S+(?:[\x0b\x0c\x1c-\x1f\x85]+\S+)*")

Tokens = NDArray[np.int32]
"""One text's tokens [L, 3]."""


@dataclass(frozen=True)
class Tokenised:
    """A text's `tokens`, and its `spans` of words, which join up to the text. Too few words make no spans."""

    tokens: Tokens
    spans: tuple[str, ...]


def tokenised(tokenizer: Any, texts: Sequence[str], spans: int) -> list[Tokenised]:
    """Each text as the model's own tokenizer has it, with nothing cut off, shared among `spans` players."""
    found = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        batch = list(texts[start : start + _TEXTS_AT_ONCE])
        encodings = tokenizer(batch, truncation=False, padding=False, verbose=False).encodings
        found += [_shared_out(text, each, spans) for text, each in zip(batch, encodings, strict=True)]
    return found


def _shared_out(text: str, encoding: Any, spans: int) -> Tokenised:
    """A token of spaces alone goes with the word after it."""
    # The tokens that the tokenizer adds belong to no sequence. A [MASK] that the text spells out does.
    places = zip(encoding.sequence_ids, encoding.offsets, strict=True)
    offsets = [None if sequence is None else offset for sequence, offset in places]
    ends = _word_ends(text, [offset for offset in offsets if offset])
    # The last word of span k is word ceil(k n / d), so that their sizes differ by one at most.
    cuts = [ends[-(-k * len(ends) // spans) - 1] for k in range(1, spans)] if len(ends) >= spans else None
    owners = [SPECIAL if offset is None else bisect_right(cuts or [], offset[0]) for offset in offsets]
    tokens = np.array([encoding.ids, encoding.type_ids, owners], dtype=np.int32).T
    edges = [] if cuts is None else zip([0, *cuts], [*cuts, len(text)], strict=True)
    return Tokenised(tokens, tuple(text[start:end] for start, end in edges))


def _word_ends(text: str, offsets: list[tuple[int, int]]) -> list[int]:
    """Words are parted by white space, unless one token reaches from one into the next."""
    inside = {
        place for start, end in offsets if len(text[start:end].split()) > 1 for place in range(start, end)
    }
    return [word.end() for word in _WORD.finditer(text) if word.end() not in inside]


def padded(texts: Sequence[Tokens]) -> Tensor:
    """[n, L, 3], where L is the longest one's length."""
    x = np.zeros((len(texts), max([1, *map(len, texts)]), 3), dtype=np.int64)
    x[..., OWNER] = PADDING
    for row, tokens in zip(x, texts, strict=True):
        row[: len(tokens)] = tokens
    return torch.from_numpy(x)


@dataclass(frozen=True)
class TokenisedTexts:
    """Stands in for a tensor [n, L, 3]. Indexing pads the chosen texts alone, so a long one costs little."""

    texts: Sequence[Tokenised]
    device: torch.device = CPU

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: int | slice | Tensor) -> Tensor:
        if isinstance(index, int):
            return self[torch.tensor([index])][0]
        chosen = self.texts[index] if isinstance(index, slice) else [self.texts[i] for i in index.tolist()]
        return padded([text.tokens for text in chosen]).to(self.device)

    def to(self, device: torch.device, *, copy: bool = False) -> "TokenisedTexts":
        """The same texts, to be padded onto that device. There is nothing to copy."""
        return replace(self, device=device)
