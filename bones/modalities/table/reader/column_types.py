"""Infers each column's type, and raises an error where a wrong guess would go unnoticed."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from bones.modalities.table.columns import encoded
from bones.modalities.table.reader.categories import read_categories, read_flags
from bones.modalities.table.reader.dates import MONTH, YEAR, are_dates, read_dates
from bones.modalities.table.reader.grid import ParsedFile
from bones.modalities.table.reader.numbers import CURRENCY, Numbers
from bones.modalities.table.reader.source import TableSource, TypedSource
from bones.modalities.table.reader.text_column import PANDAS_MISSING, TextColumn, TypedColumn, whole_numbers
from bones.support.errors import BonesError

_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}
_NUMBER = r"[+-]?\d[\d.,]*"
_UNKNOWN_NOTATIONS = (
    rf"{_NUMBER}(?: ?[a-z%°µ]\D{{0,9}}[23]?| [A-Z]{{1,3}}|[KMB])(?: \d+ ?[a-z]+)*",  # 5 kg, 2M, 1h 30m
    rf"(?:[<>~] ?|(?:{CURRENCY}) ?){_NUMBER}\D{{0,3}}|{_NUMBER} ?(?:{CURRENCY})|\D{{1,4}} \d+[.,]\d\d",
    r"(?:\d+ )?\d+/\d+|\d+' ?\d+\"?|.*\b\d\d?:\d\d\b.{0,12}",  # Fractions, feet and times.
    rf"[=\"'\[(]{{1,2}}{_NUMBER}[\"'\])]?|{_NUMBER} ?(?:±|\+/-) ?{_NUMBER}",  # ="12", [0.5], 3 ± 1
    rf"{YEAR}[-/ ]?[QWHM]\d\d?|{YEAR}[-/]\d\d|[QWH]\d\d?[-/ ]?{YEAR}",
    rf"{YEAR}\D\d\d?\D\d\d?\D?|{YEAR}\D?\d\d\D?\d\d[T ].*|\d\d? \d\d? {YEAR}|{YEAR}(?i:{MONTH})\d*",
    rf"(?i:{MONTH}[- ']*\d\d?|\d+[- ]?{MONTH})|\d\d?\.?[- ]\D{{3,16}}[- ]{YEAR}",
)
"""Notations of quantities and dates that are not parsed. As categories they would lose their order."""


def typed_columns(parsed: ParsedFile, names: list[str], source: TypedSource) -> list[TypedColumn]:
    """Parses the named columns. One column may determine the decimal mark or the date order of the others."""
    categorical, numeric = parsed.named(source, "categorical"), parsed.named(source, "numeric")
    delimiter = parsed.form.get("delimiter")
    cells = {name: _with_stored_type(parsed.table[name], source) for name in names}
    texts = {
        name: TextColumn(name, each, source, name == parsed.target)
        for name, each in cells.items()
        if _is_text(each)
    }
    numbers = {
        name: Numbers(text, name in numeric) for name, text in texts.items() if name not in categorical
    }

    def typed(name: str) -> TypedColumn:
        is_coded = name in categorical or (name == parsed.target and source.task == "classification")
        if name not in texts:
            return _already_typed(name, cells[name], is_coded, source)
        if flags := read_flags(text := texts[name]):
            return flags
        # Classes such as 1 and 1.0 are parsed as numbers, which asks the user whether they differ.
        has_equal_numbers = (
            is_coded and name not in categorical and not text.words.str.removesuffix(".0").is_unique
        )
        if (is_coded and name not in numeric and not has_equal_numbers) or text.filled.empty:
            return read_categories(text)
        is_plain_number = numbers[name].marks and not numbers[name].unit
        if not (is_plain_number or name in numeric) and are_dates(text):
            return read_dates(text, texts.values(), source)
        if numbers[name].are_likely:
            return numbers[name].read(_MARKS.get(source.decimal or ""), numbers.values(), delimiter)
        unread = text.filled.str.fullmatch("|".join(_UNKNOWN_NOTATIONS))
        if text.is_varied() and text.mostly(unread):
            advice = f"Save it as plain numbers or dates, or use {source.adding('categorical', name)}."
            raise text.refusal(unread, f"which looks like a quantity or a date in an unknown form. {advice}")
        return read_categories(text)

    return [typed(name) for name in names]


def target_classes(name: str, cells: pd.Series, source: TableSource) -> TypedColumn:
    """Reads the target as class labels, even if it looks numeric."""
    if not _is_text(cells := _with_stored_type(cells, source)):
        return _already_typed(name, cells, True, source)
    text = TextColumn(name, cells, source, is_target=True)
    return read_flags(text) or read_categories(text)


def _is_text(cells: pd.Series) -> bool:
    return bool(cells.dtype == object or isinstance(cells.dtype, pd.StringDtype))


def _with_stored_type(cells: pd.Series, source: TableSource) -> pd.Series:
    """Converts cells from a workbook or a Parquet file to one dtype, if their stored types all agree."""
    if cells.dtype != object:
        return cells
    if not (is_scalar := cells.map(types.is_scalar)).all():
        raise BonesError(f"Column {cells.name!r} has a list in row {is_scalar.idxmin()}. Use dataset.drop.")
    filled = cells.mask(cells.isin({"", *PANDAS_MISSING} - set(source.listed("not_missing"))), None)
    kind = types.infer_dtype(filled)
    if kind == "integer":
        return whole_numbers(filled.dropna(), cells.index)
    if kind in ("floating", "mixed-integer-float", "decimal"):
        floats = pd.to_numeric(filled)
        return floats if floats.nunique() == filled.nunique() else cells
    return pd.to_datetime(filled) if kind in ("datetime", "date") else cells


def _already_typed(name: str, cells: pd.Series, as_category: bool, source: TableSource) -> TypedColumn:
    kind = cells.cat.categories if isinstance(cells.dtype, pd.CategoricalDtype) else cells
    sentinels = pd.Series(source.listed("missing"), dtype=object)
    if is_number := types.is_numeric_dtype(kind) and not types.is_bool_dtype(kind):
        sentinels = pd.to_numeric(sentinels, errors="coerce").dropna()
    if len(sentinels) and (missing := cells.isin(sentinels)).any():
        is_whole = types.is_integer_dtype(cells) and isinstance(cells.dtype, np.dtype)
        cells = whole_numbers(cells[~missing], cells.index) if is_whole else cells.mask(missing)
    column, values = encoded(name, cells, as_category)
    if np.isinf(values).any():
        line, advice = cells.index[np.isinf(values)][0], source.adding("missing", "inf", "-inf")
        raise BonesError(f"Column {name!r} is infinite on line {line}. {advice} makes it missing.")
    return TypedColumn(replace(column, has_digits=is_number and column.kind == "category"), values)
