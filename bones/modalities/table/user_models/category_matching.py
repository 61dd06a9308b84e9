"""Hands a model its categories as it learnt to spell them.

Reading a file tidies its spaces, takes NA for a missing cell and `true` for a flag, and keeps the code 02134
as text. Whoever fitted the model may have done otherwise, and an encoder that ignores unknown values would
never say so.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bones.modalities.table.columns import Column
from bones.modalities.table.reader.grid import caseless
from bones.modalities.table.reader.text_column import PANDAS_MISSING
from bones.modalities.table.user_models.fitted_categories import (
    USUAL_FILLERS,
    Vocabulary,
    number_in,
    runs_own_code,
    vocabularies_of,
)
from bones.support.console import say
from bones.support.errors import BonesError, first_few


def with_model_spellings(model: Any, columns: Sequence[Column]) -> list[Column]:
    """The columns, with each category spelt as the model's own encoders know it."""
    vocabularies, spelt = vocabularies_of(model, columns), []
    for column in columns:
        own = [each for each in vocabularies if each.column == column.name]
        candidates = own or [each for each in vocabularies if each.column is None]
        if column.kind == "number":
            _refuse_numbers_for_text(column, candidates, model)
            spelt.append(column)
        elif column.kind == "flag":
            spelt.append(_flags_as_learnt(column, candidates))
        elif column.has_digits:
            spelt.append(_codes_as_learnt(column, candidates, model))
        else:
            spelt.append(_with_known_spellings(column, own or vocabularies, bool(own)))
    return spelt


def _with_known_spellings(column: Column, vocabularies: list[Vocabulary], is_own: bool) -> Column:
    if column.kind != "category" or column.keys is None or column.dtype != np.dtype(object):
        return column
    written = {*column.levels, *column.spellings}
    vocabulary = max(vocabularies, key=lambda each: len(each.texts.keys() & written), default=None)
    if vocabulary is None or not (is_own or vocabulary.texts.keys() & written):
        return column
    filled = column.cells[~np.isnan(column.keys)]
    return _with_words(column, [_as_learnt(cell, column, vocabulary) for cell in filled], vocabulary)


def _as_learnt(cell: str, column: Column, vocabulary: Vocabulary) -> Any:
    """The model's word for a cell, of which the file may have several `spellings`."""
    known = vocabulary.texts
    written = [word for word in column.spellings if caseless(word) == caseless(cell)] or [cell]
    learnt = [known[word] for word in written if word in known]
    if len(learnt) > 1:
        advice = "Set dataset.match_case=true." if column.kind == "category" else "Spell them alike for both."
        raise BonesError(
            f"The model tells {learnt[0]!r} from {learnt[1]!r} in column {column.name!r}, and the file's "
            f"cells were read as one. {advice}"
        )
    # A model that has not learnt a word such as NA got it from pandas, as a missing cell.
    return learnt[0] if learnt else np.nan if cell in PANDAS_MISSING and not vocabulary.is_partial else cell


def _flags_as_learnt(column: Column, vocabularies: list[Vocabulary]) -> Column:
    """As text, if the model has learnt `true` or `false` as a word."""
    flags = sorted({word.lower() for word in column.spellings})  # In the order of the keys.
    fitting = [each for each in vocabularies if any(word.lower() in flags for word in each.texts)]
    if not fitting:
        return column
    vocabulary = max(fitting, key=lambda each: len(each.texts.keys() & column.spellings))
    known = {word.lower(): learnt for word, learnt in vocabulary.texts.items()}
    words = [_as_learnt(known.get(flag, flag), column, vocabulary) for flag in flags]
    return replace(_with_words(column, words, vocabulary), kind="category")


def _with_words(column: Column, words: list[Any], vocabulary: Vocabulary) -> Column:
    """`words` for the filled cells. A missing one sorts last."""
    missing = [_missing_word(column, vocabulary) for _ in range(len(column.cells) - len(words))]
    return _with_cells(column, pd.Series([*words, *missing], dtype=object))


def _missing_word(column: Column, vocabulary: Vocabulary) -> Any:
    """What the model gets for a missing cell: the file's word if it learnt that, and otherwise NaN."""
    known = vocabulary.texts
    learnt = [word for word in column.missing_words if word in known]
    if learnt and len(column.missing_words) > 1:
        other = next(word for word in column.missing_words if word != learnt[-1])
        raise BonesError(
            f"The model learnt {learnt[-1]!r} as a category of column {column.name!r}, where it was read as "
            f'a missing cell, like {other!r}. Use "dataset.not_missing=[{",".join(map(repr, learnt))}]".'
        )
    if learnt or not vocabulary.is_partial or not column.missing_words:
        return known[learnt[0]] if learnt else np.nan
    # CatBoost takes no NaN. A word that it never splits on gives the answer of any unknown word.
    if fillers := [word for word in known if word in USUAL_FILLERS and word not in column.levels]:
        raise BonesError(
            f"The model learnt {fillers[0]!r} in column {column.name!r}, whose missing cells are "
            f"{column.missing_words[0]!r} in the file. Write them there as the model learnt them."
        )
    return column.missing_words[0]


def _codes_as_learnt(column: Column, vocabularies: list[Vocabulary], model: Any) -> Column:
    """Codes as text or as numbers, after the vocabulary that knows most of them."""
    fits = [(each, _known_codes(column, each)) for each in vocabularies]
    fits = [(each, known) for each, known in fits if known or each.column]
    if not fits:
        return _as_plain_numbers(column, model)
    vocabulary, known = max(fits, key=lambda fit: len(fit[1]))
    if any(other.keys() == known.keys() and other != known for _, other in fits):
        raise BonesError(
            f"The model spells the codes of {column.name!r} in two ways, and does not tell which is that "
            "column's. Wrap it in a function of a DataFrame, which gets the file's own cells."
        )
    unknown = [level for level in column.levels if level not in known and level not in PANDAS_MISSING]
    if vocabulary.words and not known and not runs_own_code(model):
        raise BonesError(
            f"The model knows none of the codes in column {column.name!r}, such as {unknown[0]!r}. It learnt "
            f"{first_few(list(map(repr, vocabulary.words)), 3)}. Write the codes as the model learnt them."
        )
    if vocabulary.words and unknown and not vocabulary.is_partial:
        say(f"  The model has learnt nothing of {first_few(unknown, 5)} in column {column.name!r}")
    if not vocabulary.texts and not (vocabulary.is_partial and column.missing_words):
        return column if column.dtype != np.dtype(object) else _with_cells(column, _numbers(column))
    words = [known.get(level, _as_learnt(level, column, vocabulary)) for level in column.levels]
    return _with_words(column, words, vocabulary)


def _known_codes(column: Column, vocabulary: Vocabulary) -> dict[str, Any]:
    """The model's word for each level. One whose words all look like numbers may have got them as numbers."""
    by_number = {number_in(word): word for word in vocabulary.words if number_in(word) is not None}
    if any(map(_is_lost_as_number, vocabulary.texts)):
        by_number = {}
    words = {level: vocabulary.texts.get(level, by_number.get(number_in(level))) for level in column.levels}
    return {level: word for level, word in words.items() if word is not None}


def _is_lost_as_number(code: str) -> bool:
    """Whether a number would drop some of its digits, as with 02134 and 1.10."""
    return (number := number_in(code)) is not None and code not in (str(number), f"{number}.0")


def _as_plain_numbers(column: Column, model: Any) -> Column:
    """For a model that has no categories there. It gets what pandas reads, and so not the type for them."""
    lost = [level for level in column.levels if _is_lost_as_number(level)]
    if lost and runs_own_code(model) and not hasattr(model, "get_cat_feature_indices"):
        raise BonesError(
            f"The model does not show whether it takes {lost[0]!r} in column {column.name!r} as text or as a "
            f"number. For numbers, use \"dataset.numeric=['{column.name}']\". For text, wrap it in a "
            "function of a DataFrame."
        )
    return replace(_with_cells(column, _numbers(column)), kind="code")


def _numbers(column: Column) -> pd.Series:
    if column.dtype != np.dtype(object) and column.dtype != "category":
        return pd.Series(column.cells)
    return pd.to_numeric(pd.Series(column.cells, dtype=object), errors="coerce")


def _with_cells(column: Column, cells: pd.Series) -> Column:
    return replace(column, cells=cells.array, dtype=cells.dtype)


def _refuse_numbers_for_text(column: Column, vocabularies: list[Vocabulary], model: Any) -> None:
    for vocabulary in vocabularies:
        texts = vocabulary.texts
        words = [word for word in column.spellings if word in texts]
        if not words and vocabulary.column and texts and not runs_own_code(model):
            words = [word for word in texts if re.search("[0-9]", word)]
        if words:
            raise BonesError(
                f"The model learnt column {column.name!r} as text, such as {words[0]!r}, and the "
                f"file's cells were read as numbers. Use \"dataset.categorical=['{column.name}']\"."
            )
