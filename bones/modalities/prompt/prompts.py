"""A question with its sources, and the message that a coalition of them makes."""

import re
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from itertools import compress
from typing import Any

from bones.modalities.text.tokens import checked_text
from bones.support.errors import BonesError

TEMPLATE = "Context: {context}\n\nQuery: {question}"
"""ContextCite's wording of the user's message."""
MOST_SOURCES = 1000


@dataclass(frozen=True)
class Prompt:
    """A question and its sources.

    Attributes:
        pieces: The sources, each with the white space that follows it in the context.
        question: The question, which every coalition keeps.
        answer: The answer to explain, or None to generate it. A model does not score its outer white space.
        relevant: Whether each source holds the labelled answer. It is empty if there is no label.
        name: Identifies the prompt in its dataset.
    """

    pieces: tuple[str, ...]
    question: str
    answer: str | None = None
    relevant: tuple[bool, ...] = ()
    name: str = ""

    @property
    def sources(self) -> list[str]:
        return [piece.strip() for piece in self.pieces]

    def message(self, keep: Iterable[bool], template: str) -> str:
        """Returns the user's message with the kept sources, in their order."""
        fields = {"context": "".join(compress(self.pieces, keep)).strip(), "question": self.question}
        return re.sub(r"\{(context|question)\}", lambda field: fields[field[1]], template)


def source_pieces(sources: Any) -> tuple[str, ...]:
    """Splits one text into its sentences, or puts each text of a list on a line of its own."""
    if isinstance(sources, str):
        if re.fullmatch(r"""\s*\[\s*["'].*["']\s*\]\s*""", sources, re.DOTALL):
            raise BonesError(f"The sources are a list that was written as one text: {sources:.50}")
        pieces = sentences(sources)
    elif (
        isinstance(sources, Iterable)
        and not isinstance(sources, Mapping | Set)
        and getattr(sources, "ndim", 1) == 1
    ):
        pieces = [f"{checked_text(f'Source {at}', each)}\n" for at, each in enumerate(sources, 1)]
    else:
        raise BonesError(f"The sources must be a text or a list of texts, not a {type(sources).__name__}.")
    if not pieces:
        raise BonesError("There are no sources.")
    if len(pieces) > MOST_SOURCES:
        raise BonesError(f"{len(pieces):,} sources exceed the limit of {MOST_SOURCES:,}. Join some of them.")
    return tuple(pieces)


def sentences(text: str) -> list[str]:
    """Returns pieces that concatenate to the stripped text.

    A piece without a letter, such as a footnote's mark or an item's number, joins the rest of its line.
    """
    from sentencex import segment

    pieces: list[str] = []
    for piece in segment("en", checked_text("The text of the sources", text)):
        if not pieces or _starts_source(pieces[-1], piece):
            pieces.append(piece)
        else:
            pieces[-1] += piece
    return pieces


def _starts_source(before: str, piece: str) -> bool:
    if before.rstrip(" \t").endswith("\n"):
        return any(map(str.isalnum, piece))
    return any(map(str.isalpha, before)) and any(map(str.isalpha, piece))


def checked_template(template: object) -> str:
    if not isinstance(template, str) or "{context}" not in template or "{question}" not in template:
        raise BonesError(
            f"The template must be a text with {{context}} and {{question}}, not {template!r:.80}."
        )
    return template
