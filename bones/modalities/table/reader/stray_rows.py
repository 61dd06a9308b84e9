"""Finds rows that are not data by their text: repeated headers, notes, and rows without a target."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.modalities.table.reader.grid import ParsedFile, caseless, has_content, is_remark
from bones.modalities.table.reader.source import MAX_LINES_NAMED, TableSource
from bones.modalities.table.reader.text_column import TypedColumn
from bones.support.errors import BonesError

Mask = NDArray[np.bool_]

_MIN_ROWS = 5


def stray_refusal(lines: Iterable[int], looks: str, source: TableSource) -> BonesError:
    """Returns the error for `lines` that may not be data. `looks` describes the first of them."""
    lines = list(lines)
    advice = f"Leave {'it' if len(lines) == 1 else 'such rows'} out with {source.skipping(lines)}"
    advice = "Save the file without such rows" if len(lines) >= MAX_LINES_NAMED else advice
    keeping = "set dataset.keep_totals=true if it is data"
    return BonesError(f"Line {lines[0]} of {source} looks like {looks}. {advice}, or {keeping}.")


def check_cells(parsed: ParsedFile, players: Sequence[str], source: TableSource) -> None:
    """Raises an error for a repeated header, or a formula without a value in the target or `players`."""
    table, target = parsed.table, parsed.target
    names = {caseless(name) for name in table}
    labels = [cell for cell in table[target].unique() if _as_name(cell) in names - set("0123456789")]
    rows = table[table[target].isin(labels)].itertuples(name=None)
    if lines := [line for line, *cells in rows if 2 * len(names & set(map(_as_name, cells))) > len(names)]:
        raise BonesError(
            f"Line {lines[0]} of {source} repeats the header. If the columns below it are in the same order, "
            f"leave it out with {source.skipping(lines)}."
        )
    for name in [*players, target] if "sheet" in parsed.form else ():
        if len(lines := table.index[table[name].isna()]):
            drop = f" or {source.adding('drop', name)}" if hasattr(source, "drop") else ""
            raise BonesError(
                f"Column {name!r} of {source} has {len(lines):,} formula(s) with no saved value, or with the "
                f"placeholder 0, the first on line {lines[0]}. Paste their values in a spreadsheet program, "
                f"or use {source.skipping(lines)}{drop}."
            )


def _as_name(cell: object) -> str:
    return caseless(cell).lstrip("\ufeff").strip('"')


def occurs_once(values: NDArray[np.float64]) -> Mask:
    """Marks the `values` [n] that occur once. It marks none if most are unique, as in a column of names."""
    is_unique = ~pd.Series(values).duplicated(keep=False).to_numpy()
    return np.asarray(is_unique & (is_unique.mean() < 0.5))


def refuse_foreign_rows(
    outcome: TypedColumn, columns: Sequence[TypedColumn], lines: pd.Index, source: TableSource
) -> None:
    """Raises an error for a row of questions, units or notes: its class and all its values are unique.

    A rare class can look the same, so a row in the middle of the table also needs a unique value in a column
    whose other values recur.
    """
    levels = outcome.column.levels
    foreign, confirmed = occurs_once(outcome.values) & ~np.isnan(outcome.values), np.zeros(len(lines), bool)
    if not foreign.any() or not levels or outcome.column.has_digits:
        return
    for each in columns:
        is_empty = np.isnan(each.values)
        is_unique_level = ~pd.Series(each.values).duplicated(keep=False).to_numpy() & bool(each.column.levels)
        foreign &= is_empty | is_unique_level
        confirmed |= occurs_once(each.values)
    at_an_end = np.logical_and.accumulate(foreign) | np.logical_and.accumulate(foreign[::-1])[::-1]
    if (foreign := foreign & (at_an_end | confirmed)).any():
        word = levels[int(outcome.values[foreign][0])]
        raise stray_refusal(lines[foreign], f"a note or a second header: no other row has {word!r}", source)


def rows_with_a_target(outcome: TypedColumn, lines: pd.Index, source: TableSource) -> Mask:
    """Marks the rows that have a target [n]. Others raise an error, unless `drop_unlabelled` is set."""
    known = ~np.isnan(outcome.values)
    if not (known.all() or source.drop_unlabelled):
        words = [word for word in outcome.column.missing_words if word]
        advice = (
            f" If {words[0]!r} is a class, use {source.adding('not_missing', words[0])}." if words else ""
        )
        raise BonesError(
            f"{(~known).sum():,} row(s) of {source} have no {outcome.column.name!r}, the first on line "
            f"{lines[~known][0]}. dataset.drop_unlabelled=true leaves such rows out.{advice}"
        )
    if known.sum() < _MIN_ROWS:
        raise BonesError(f"{source} has {known.sum()} row(s) with a target. It needs {_MIN_ROWS} or more.")
    return known


def without_notes(parsed: ParsedFile, source: TableSource) -> ParsedFile:
    """Removes the notes below the table, before they can affect the columns' types or categories.

    A note is a row whose only content is a remark that no other row has. In a table of two columns such a
    row may be an unlabelled instance, so it stays.
    """
    table, end = parsed.table, len(parsed.table)
    while table.shape[1] > 2 and end > max(len(table) - MAX_LINES_NAMED, 1):
        # In a workbook, NA marks a formula without a value, which `check_cells` reports.
        row = table.iloc[end - 1] if "sheet" in parsed.form else table.iloc[end - 1].dropna()
        filled = {name: cell for name, cell in row.items() if has_content(cell)}
        notes = [name for name, cell in filled.items() if is_remark(cell) and table[name].eq(cell).sum() == 1]
        if not len(filled) == len(notes) <= 1 or (source.keep_totals and parsed.target in notes):
            break
        end -= 1
    if end == len(table):
        return parsed
    form = {**parsed.form, "notes_from_line": str(table.index[end])}
    table = table.iloc[:end]
    margins = [name for name in table.filter(regex="^Unnamed: ") if not any(map(has_content, table[name]))]
    return replace(parsed, table=table.drop(columns=margins), form=form)
