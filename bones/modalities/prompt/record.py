"""Keeps each evaluated coalition's scores by token, from which any span of the answer can be explained."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from bones.modalities.prompt.language_model import Scorer
from bones.modalities.prompt.prompts import Prompt
from bones.support.errors import BonesError


class NotRecordedError(BonesError):
    """A span's explainer asked for a coalition that the whole answer's did not."""


@dataclass(frozen=True)
class ScoredPrompt:
    """A prompt with its answer.

    Attributes:
        prompt: The sources, the question and the answer.
        scorer: Runs the model, or is None once only the record may be used.
        token_ends: The position in the answer at which each token ends, or None for a user's function.
        span: The start and the end of the explained characters, or None for the whole answer.
        record: The scores [T] of each evaluated coalition, by its bytes.
    """

    prompt: Prompt
    scorer: Scorer | None
    token_ends: Sequence[int] | None
    span: tuple[int, int] | None = None
    record: dict[bytes, NDArray[np.float64]] = field(default_factory=dict)

    @property
    def tokens(self) -> range:
        """The explained tokens: those that hold any part of a character of the span."""
        ends = self.token_ends or ()
        if self.span is None:
            return range(len(ends))
        last = ends[min(bisect_left(ends, self.span[1]), len(ends) - 1)]
        return range(bisect_right(ends, self.span[0]), bisect_right(ends, last))

    def scores(self, keep: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Returns the explained tokens' scores [M, T] for coalitions [M, d]. None is evaluated twice."""
        keys = [row.tobytes() for row in keep]
        if new := {key: index for index, key in enumerate(keys) if key not in self.record}:
            if self.scorer is None:
                raise NotRecordedError(
                    "This explainer chooses its coalitions by their values, so a span would need the model "
                    "again. Explain the prompt with one that does not, such as 'exact' or 'kernelshap_iq'."
                )
            self.record.update(zip(new, self.scorer(keep[list(new.values())]), strict=True))
        found = np.stack([self.record[key] for key in keys])
        return found if self.span is None else found[:, self.tokens]

    def recorded_pairs(self) -> NDArray[np.bool_]:
        """Returns the evaluated coalitions [n, d] that have the first source and an evaluated complement."""
        evaluated = (np.frombuffer(key, bool) for key in self.record)
        return np.stack([keep for keep in evaluated if keep[0] and (~keep).tobytes() in self.record])

    def of_span(self, start: object, end: object) -> "ScoredPrompt":
        """Restricts the scores to a text in the answer, or to its characters from `start` to `end`."""
        answer = self.prompt.answer or ""
        if self.token_ends is None:
            raise BonesError("A function scores the whole answer at once, so its spans cannot be explained.")
        if isinstance(start, str) and start and end is None:
            found = [
                (at.start(), at.start() + len(start)) for at in re.finditer(f"(?={re.escape(start)})", answer)
            ]
            if len(found) != 1:
                where = (
                    f"{len(found)} times. Give one's position, as in span{found[0]}" if found else "nowhere"
                )
                raise BonesError(
                    f"{start!r:.80} stands in the answer {where}. The answer is {answer!r:.300}."
                )
            start, end = found[0]
        if not (
            isinstance(start, Integral)
            and isinstance(end, Integral)
            and 0 <= int(start) < int(end) <= len(answer)
        ):
            raise BonesError(
                f"A span is a text in the answer, or a start and a later end from 0 to {len(answer)}."
            )
        if not answer[int(start) :].strip() or not answer[: int(end)].strip():
            raise BonesError("The span holds only the white space around the answer, which is not scored.")
        return replace(self, scorer=None, span=(int(start), int(end)))
