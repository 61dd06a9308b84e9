"""Passes a file's categories to a model in the spelling that it was fitted with.

The reader trims spaces, treats NA as missing and `true` as a boolean, and keeps the code 02134 as text. The
model's training data may have been read differently, and an encoder that ignores unknown categories would not
report the mismatch.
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
    MISSING_PLACEHOLDERS,
    FittedCategories,
    fitted_categories,
    has_custom_steps,
    number_in,
)
from bones.support.console import say
from bones.support.errors import BonesError, first_few


def match_categories(model: Any, columns: Sequence[Column]) -> list[Column]:
    """Returns the columns with each category spelt as in the model's encoders."""
    encodings, matched = fitted_categories(model, columns), []
    for column in columns:
        named = [each for each in encodings if each.column == column.name]
        candidates = named or [each for each in encodings if each.column is None]
        if column.kind == "number":
            _refuse_numbers_for_text(column, candidates, model)
            matched.append(column)
        elif column.kind == "flag":
            matched.append(_match_flags(column, candidates))
        elif column.has_digits:
            matched.append(_match_codes(column, candidates, model))
        else:
            matched.append(_match_text(column, named or encodings, bool(named)))
    return matched


def _match_text(column: Column, encodings: list[FittedCategories], is_named: bool) -> Column:
    if column.kind != "category" or column.keys is None or column.dtype != np.dtype(object):
        return column
    written = {*column.levels, *column.spellings}
    fitted = max(encodings, key=lambda each: len(each.texts.keys() & written), default=None)
    if fitted is None or not (is_named or fitted.texts.keys() & written):
        return column
    present = column.cells[~np.isnan(column.keys)]
    return _with_categories(column, [_fitted_spelling(cell, column, fitted) for cell in present], fitted)


def _fitted_spelling(cell: str, column: Column, fitted: FittedCategories) -> Any:
    """Returns the model's spelling of a value, which the file may spell in several ways."""
    known = fitted.texts
    written = [each for each in column.spellings if caseless(each) == caseless(cell)] or [cell]
    matches = [known[each] for each in written if each in known]
    if len(matches) > 1:
        advice = "Set dataset.match_case=true." if column.kind == "category" else "Spell them alike for both."
        raise BonesError(
            f"The model tells {matches[0]!r} from {matches[1]!r} in column {column.name!r}, and the file's "
            f"cells were read as one. {advice}"
        )
    # If the model has no category such as NA, pandas read that string as missing during training.
    return matches[0] if matches else np.nan if cell in PANDAS_MISSING and not fitted.is_partial else cell


def _match_flags(column: Column, encodings: list[FittedCategories]) -> Column:
    """Turns a boolean column into text if the model was fitted with `true` or `false` as a string."""
    flags = sorted({each.lower() for each in column.spellings})  # In the order of the keys.
    fitting = [each for each in encodings if any(text.lower() in flags for text in each.texts)]
    if not fitting:
        return column
    fitted = max(fitting, key=lambda each: len(each.texts.keys() & column.spellings))
    known = {each.lower(): matches for each, matches in fitted.texts.items()}
    categories = [_fitted_spelling(known.get(flag, flag), column, fitted) for flag in flags]
    return replace(_with_categories(column, categories, fitted), kind="category")


def _with_categories(column: Column, categories: list[Any], fitted: FittedCategories) -> Column:
    """Replaces the values that are present with `categories`. The missing value sorts last."""
    missing = [_missing_value(column, fitted) for _ in range(len(column.cells) - len(categories))]
    return _with_cells(column, pd.Series([*categories, *missing], dtype=object))


def _missing_value(column: Column, fitted: FittedCategories) -> Any:
    """Returns the file's string for a missing value if the model was fitted with it, and otherwise NaN."""
    known = fitted.texts
    matches = [each for each in column.missing_words if each in known]
    if matches and len(column.missing_words) > 1:
        other = next(each for each in column.missing_words if each != matches[-1])
        raise BonesError(
            f"The model learnt {matches[-1]!r} as a category of column {column.name!r}, where it was read as "
            f'a missing cell, like {other!r}. Use "dataset.not_missing=[{",".join(map(repr, matches))}]".'
        )
    if matches or not fitted.is_partial or not column.missing_words:
        return known[matches[0]] if matches else np.nan
    # CatBoost does not accept NaN. It treats a category that it never splits on like any unseen one.
    if placeholders := [each for each in known if each in MISSING_PLACEHOLDERS and each not in column.levels]:
        raise BonesError(
            f"The model learnt {placeholders[0]!r} in column {column.name!r}, whose missing cells are "
            f"{column.missing_words[0]!r} in the file. Write them there as the model learnt them."
        )
    return column.missing_words[0]


def _match_codes(column: Column, encodings: list[FittedCategories], model: Any) -> Column:
    """Passes numeric codes as text or as numbers, following the encoder that knows most of them."""
    fits = [(each, _known_codes(column, each)) for each in encodings]
    fits = [(each, known) for each, known in fits if known or each.column]
    if not fits:
        return _as_numbers(column, model)
    fitted, known = max(fits, key=lambda fit: len(fit[1]))
    if any(other.keys() == known.keys() and other != known for _, other in fits):
        raise BonesError(
            f"The model spells the codes of {column.name!r} in two ways, and does not show which belongs "
            "to that column. Wrap it in a function of a DataFrame, which gets the file's cells."
        )
    unknown = [level for level in column.levels if level not in known and level not in PANDAS_MISSING]
    if fitted.categories and not known and not has_custom_steps(model):
        raise BonesError(
            f"The model knows none of the codes in column {column.name!r}, such as {unknown[0]!r}. It learnt "
            f"{first_few(list(map(repr, fitted.categories)), 3)}. Write the codes as the model learnt them."
        )
    if fitted.categories and unknown and not fitted.is_partial:
        say(f"  The model has learnt nothing of {first_few(unknown, 5)} in column {column.name!r}")
    if not fitted.texts and not (fitted.is_partial and column.missing_words):
        return column if column.dtype != np.dtype(object) else _with_cells(column, _numbers(column))
    categories = [known.get(level, _fitted_spelling(level, column, fitted)) for level in column.levels]
    return _with_categories(column, categories, fitted)


def _known_codes(column: Column, fitted: FittedCategories) -> dict[str, Any]:
    """Maps each level to the model's category. Categories that all look numeric also match as numbers."""
    by_number = {number_in(each): each for each in fitted.categories if number_in(each) is not None}
    if any(map(_loses_digits, fitted.texts)):
        by_number = {}
    categories = {level: fitted.texts.get(level, by_number.get(number_in(level))) for level in column.levels}
    return {level: each for level, each in categories.items() if each is not None}


def _loses_digits(code: str) -> bool:
    """Returns whether parsing a code as a number would drop digits, as with 02134 and 1.10."""
    return (number := number_in(code)) is not None and code not in (str(number), f"{number}.0")


def _as_numbers(column: Column, model: Any) -> Column:
    """Passes codes as the numbers that pandas would read, for a model with no categories in the column."""
    lost = [level for level in column.levels if _loses_digits(level)]
    if lost and has_custom_steps(model) and not hasattr(model, "get_cat_feature_indices"):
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


def _refuse_numbers_for_text(column: Column, encodings: list[FittedCategories], model: Any) -> None:
    for fitted in encodings:
        texts = fitted.texts
        categories = [each for each in column.spellings if each in texts]
        if not categories and fitted.column and texts and not has_custom_steps(model):
            categories = [each for each in texts if re.search("[0-9]", each)]
        if categories:
            raise BonesError(
                f"The model learnt column {column.name!r} as text, such as {categories[0]!r}, and the "
                f"file's cells were read as numbers. Use \"dataset.categorical=['{column.name}']\"."
            )
