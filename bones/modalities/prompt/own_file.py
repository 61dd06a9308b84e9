"""The loader behind `dataset=prompt_file`."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import regex

from bones.modalities.prompt.dataset import PromptDataset
from bones.modalities.prompt.prompts import Prompt, source_pieces
from bones.modalities.text.tokens import checked_text
from bones.models.dataset import cell_text
from bones.support.console import say
from bones.support.errors import BonesError, as_list, reworded, suggest

_MOST_BYTES = 2**28
_VALUE_START = re.compile(r"\S")
_FIELDS = ("question", "sources", "answer", "label")
# A label may not start or end within a word or a number. Scripts without letter case often have no spaces.
_INSIDE = regex.compile(r"(?<=[\p{Cased}\d])[\p{Cased}\d]|(?<=\d)[.,]\d|(?<=\d[.,])\d")


@dataclass(frozen=True)
class PromptFile:
    """Loads a JSON list of objects, or JSON Lines. The other settings name the objects' fields.

    An `answer` is explained in place of a generated one. A source is relevant if it contains the `label`,
    which is the right answer or a list of its spellings.
    """

    path: str
    question: str = "question"
    sources: str = "sources"
    answer: str = "answer"
    label: str = "label"

    def load(self, rng: np.random.Generator) -> PromptDataset:
        file, prompts = Path(str(self.path)).expanduser(), []
        with reworded(f"Cannot read dataset.path={file} as JSON or JSON Lines in Unicode"):
            records = _records(file)
        for number, record in enumerate(records, 1):
            try:
                prompts.append(self._prompt(record, str(number)))
            except BonesError as error:
                raise BonesError(f"Cannot use prompt {number} of {file}. {error}") from error
        if not prompts:
            raise BonesError(f"{file} holds no prompts.")
        for name in ("answer", "label"):
            if (field := str(getattr(self, name))) != name and not any(field in each for each in records):
                raise BonesError(
                    f"No prompt has the field dataset.{name}={field}. {suggest(field, records[0])}"
                )
        answers = f"{sum(each.answer is not None for each in prompts):,} with an answer"
        labels = f"{sum(any(each.relevant) for each in prompts):,} with a label that a source contains"
        say(f"  {file.name}: {len(prompts):,} prompt(s), {answers}, {labels}")
        return PromptDataset(prompts=prompts, url=file.resolve().as_uri())

    def _prompt(self, record: object, name: str) -> Prompt:
        if not isinstance(record, dict):
            raise BonesError("It must be an object with a question and its sources.")
        for setting in _FIELDS[:2]:
            if (field := str(getattr(self, setting))) not in record:
                raise BonesError(
                    f"It has no field {field!r}, which dataset.{setting} names. {suggest(field, record)}"
                )
        question, sources, answer, label = (record.get(str(getattr(self, each))) for each in _FIELDS)
        pieces = source_pieces(sources)
        labels = [_text("The label", each) for each in as_list(label) if each != ""]
        relevant = tuple(any(_contains(piece, each) for each in labels) for piece in pieces)
        answer = None if answer in (None, "") else _text("The answer", answer)
        return Prompt(pieces, checked_text("The question", question), answer, relevant, name)


def _text(subject: str, value: object) -> str:
    return checked_text(subject, cell_text(value) if type(value) in (int, float) else value)


def _contains(source: str, label: str) -> bool:
    source, label, start = source.casefold(), label.casefold(), -1
    while (start := source.find(label, start + 1)) >= 0:
        if not _INSIDE.match(source, start) and not _INSIDE.match(source, start + len(label)):
            return True
    return False


def _records(file: Path) -> list[Any]:
    if file.stat().st_size > _MOST_BYTES:
        raise BonesError(
            f"{file} has more than {_MOST_BYTES:,} bytes, which is the limit. Save a sample of it."
        )
    content = file.read_bytes()
    text, decoder, found, position = content.decode(json.detect_encoding(content)), json.JSONDecoder(), [], 0
    while start := _VALUE_START.search(text, position):
        value, position = decoder.raw_decode(text, start.start())
        found += value if isinstance(value, list) else [value]
    return found
