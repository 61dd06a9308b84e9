"""Encodes texts as tensors [n, L, 3] of token id, token type and owner: a player, SPECIAL or PADDING."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import regex
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.support.errors import BonesError
from bones.support.runtime import CPU

ID, TYPE, OWNER = range(3)
SPECIAL, PADDING = -1, -2
_BATCH_SIZE = 1024
# Python treats these control characters as white space, but BERT deletes them and joins their neighbours.
_WORD = re.compile(r"\S+(?:[\x0b\x0c\x1c-\x1f\x85]+\S+)*")
# The last class holds Thai, Lao, Khmer, Burmese and the other scripts that need a dictionary to break lines.
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Yi}\p{Line_Break=SA}]")

Tokens = NDArray[np.int32]
"""One text's tokens [L, 3]."""


@dataclass(frozen=True)
class Tokenised:
    """A text's `tokens`, and the `spans` that concatenate to the text. A text with too few words has none."""

    tokens: Tokens
    spans: tuple[str, ...]


def checked_text(subject: str, text: object) -> str:
    """Returns the text without its outer white space, or raises an error if that leaves nothing."""
    if not isinstance(text, str):
        raise BonesError(f"{subject} must be text, not {text!r:.50}.")
    if not text.strip():
        raise BonesError(f"{subject} is empty.")
    if re.search("[\ud800-\udfff]", text):
        raise BonesError(f"{subject} is not valid Unicode. It may have been read in the wrong encoding.")
    return text.strip()


def tokenised(tokenizer: Any, texts: Sequence[str], spans: int | None) -> list[Tokenised]:
    """Tokenises texts without truncation, and assigns their tokens to `spans` players, or to words."""
    found = []
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = list(texts[start : start + _BATCH_SIZE])
        encodings = tokenizer(batch, truncation=False, padding=False, verbose=False).encodings
        found += [_assign_spans(text, each, spans) for text, each in zip(batch, encodings, strict=True)]
    return found


def _assign_spans(text: str, encoding: Any, spans: int | None) -> Tokenised:
    """Assigns each token to a span. A white-space token belongs to the word after it."""
    # Added special tokens have no sequence id. A literal [MASK] in the text has one.
    located = zip(encoding.sequence_ids, encoding.offsets, strict=True)
    offsets = [None if sequence is None else offset for sequence, offset in located]
    ends = word_ends(text, [offset for offset in offsets if offset])
    spans = spans or max(1, len(ends))
    # Span k ends at word ceil(k n / d), so that span sizes differ by at most one.
    cuts = [ends[-(-k * len(ends) // spans) - 1] for k in range(1, spans)] if len(ends) >= spans else None
    owners = [SPECIAL if offset is None else bisect_right(cuts or [], offset[0]) for offset in offsets]
    tokens = np.array([encoding.ids, encoding.type_ids, owners], dtype=np.int32).T
    edges = [] if cuts is None else zip([0, *cuts], [*cuts, len(text)], strict=True)
    return Tokenised(tokens, tuple(text[start:end] for start, end in edges))


def word_ends(text: str, offsets: Sequence[tuple[int, int]]) -> list[int]:
    """Returns the words' end offsets, given the tokens' `offsets`.

    Words are split at white space, unless a token spans the gap. In a script without spaces they are also
    split between tokens, unless those share a character, as a character's bytes do.
    """
    inside = {i for start, end in offsets if len(text[start:end].split()) > 1 for i in range(start, end)}
    ends = {word.end() for word in _WORD.finditer(text) if word.end() not in inside}
    for (_, end), (start, _) in pairwise(offsets) if _UNSPACED.search(text) else ():
        around = text[max(0, end - 1) : end + 1]
        if end <= start and len("".join(around.split())) == 2 and _UNSPACED.search(around):
            ends.add(end)
    return sorted(ends)


def padded(texts: Sequence[Tokens]) -> Tensor:
    """Pads texts to [n, L, 3], where L is the length of the longest."""
    x = np.zeros((len(texts), max([1, *map(len, texts)]), 3), dtype=np.int64)
    x[..., OWNER] = PADDING
    for row, tokens in zip(x, texts, strict=True):
        row[: len(tokens)] = tokens
    return torch.from_numpy(x)


@dataclass(frozen=True)
class TokenisedTexts:
    """A lazy tensor [n, L, 3]. Indexing pads only the selected texts, so one long text costs little."""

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
        """Sets the device of indexed texts. `copy` is accepted for compatibility with `Tensor.to`."""
        return replace(self, device=device)
