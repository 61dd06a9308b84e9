"""Hands a model its categories as it learnt to spell them.

Reading a file tidies its spaces, and may take `?` for a missing cell. Whoever fitted the model may have
done otherwise, and an encoder that ignores unknown values would never say so.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Column
from bones.modalities.table.reader.grid import trimmed


def with_model_spellings(model: Any, columns: Sequence[Column]) -> list[Column]:
    """The columns, with each category spelt as the model's own encoders know it."""
    vocabularies = []
    for learnt in _vocabularies(model, set()):
        words = [word for word in np.ravel(np.asarray(learnt, dtype=object)) if isinstance(word, str)]
        # A word that the model knows as it stands wins over a padded twin.
        vocabularies.append({trimmed(word): word for word in words} | {word: word for word in words})
    return [_with_known_spellings(column, vocabularies) for column in columns]


def _with_known_spellings(column: Column, vocabularies: list[dict[str, str]]) -> Column:
    if column.kind != "category" or column.keys is None or column.dtype != np.dtype(object):
        return column
    known = max(vocabularies, key=lambda words: len(words.keys() & column.levels), default={})
    if not known.keys() & column.levels:
        return column
    pairs = zip(column.keys, column.cells, strict=True)
    cells = [known.get(cell, np.nan if np.isnan(key) else cell) for key, cell in pairs]
    return replace(column, cells=pd.Series(cells, dtype=object).array)


def _vocabularies(part: Any, seen: set[int]) -> Iterator[Sequence[Any]]:
    """Those of scikit-learn's encoders and of LightGBM, wherever they lie in a pipeline."""
    if isinstance(part, list | tuple):
        for each in part:
            yield from _vocabularies(each, seen)
    elif id(part) not in seen and (hasattr(part, "predict") or hasattr(part, "transform")):
        seen.add(id(part))
        fields = getattr(part, "__dict__", {})
        for name in ("categories_", "pandas_categorical"):
            yield from fields[name] if isinstance(fields.get(name), list) else ()
        yield from _vocabularies(list(fields.values()), seen)
