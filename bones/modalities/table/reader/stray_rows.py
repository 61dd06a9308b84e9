"""Finds rows that are not data by their words: second headers, notes, and rows without a target."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.modalities.table.reader.grid import ParsedFile, caseless, has_content
from bones.modalities.table.reader.source import MOST_LINES_NAMED, TableSource
from bones.modalities.table.reader.text_column import TypedColumn
from bones.support.errors import BonesError

Mask = NDArray[np.bool_]

_FEWEST_ROWS = 5
_REMARK = re.compile(r"[^\W\d]: |(?:[^\W\d]\S* ){3}\S")  # A label with a colon, or four words.


def stray_refusal(lines: Iterable[int], looks: str, source: TableSource) -> BonesError:
    """The error for `lines` that may not be data. `looks` says what the first one looks like."""
    lines = list(lines)
    advice = f"Leave {'it' if len(lines) == 1 else 'such rows'} out with {source.skipping(lines)}"
    advice = "Save the file without such rows" if len(lines) >= MOST_LINES_NAMED else advice
    keeping = "set dataset.keep_totals=true if it is data"
    return BonesError(f"Line {lines[0]} of {source} looks like {looks}. {advice}, or {keeping}.")


def check_cells(parsed: ParsedFile, players: Sequence[str], source: TableSource) -> None:
    """Refuses a repeated header, and a formula without a value in the target or the `players`."""
    table, target = parsed.table, parsed.target
    names = {caseless(name) for name in table}
    labels = [cell for cell in table[target].unique() if _plain(cell) in names - set("0123456789")]
    rows = table[table[target].isin(labels)].itertuples(name=None)
    if lines := [line for line, *cells in rows if 2 * len(names & set(map(_plain, cells))) > len(names)]:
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


def _plain(cell: object) -> str:
    return caseless(cell).lstrip("\ufeff").strip('"')


def occurs_once(values: NDArray[np.float64]) -> Mask:
    """Which of the `values` [n] no other row has. None does if most are like that, as names are."""
    is_lone = ~pd.Series(values).duplicated(keep=False).to_numpy()
    return np.asarray(is_lone & (is_lone.mean() < 0.5))


def refuse_foreign_rows(
    outcome: TypedColumn, columns: Sequence[TypedColumn], lines: pd.Index, source: TableSource
) -> None:
    """A row of questions, units or notes makes a class of its own, and shares no value with the data.

    A rare class can look the same, so a row in the middle counts only if a second column shows it.
    """
    levels = outcome.column.levels
    foreign, is_shown = occurs_once(outcome.values) & ~np.isnan(outcome.values), np.zeros(len(lines), bool)
    if not foreign.any() or not levels or outcome.column.has_digits:
        return
    for each in columns:
        is_empty = np.isnan(each.values)
        is_own = ~pd.Series(each.values).duplicated(keep=False).to_numpy() & bool(each.column.levels)
        foreign &= is_empty | is_own
        is_shown |= occurs_once(each.values)
    at_an_end = np.logical_and.accumulate(foreign) | np.logical_and.accumulate(foreign[::-1])[::-1]
    if (foreign := foreign & (at_an_end | is_shown)).any():
        word = levels[int(outcome.values[foreign][0])]
        raise stray_refusal(lines[foreign], f"a note or a second header: no other row has {word!r}", source)


def rows_with_a_target(outcome: TypedColumn, table: pd.DataFrame, source: TableSource) -> Mask:
    """Which rows have a target [n]. The others are refused, except for notes below the table."""
    known = ~np.isnan(outcome.values)
    is_lost = ~known
    if table.shape[1] > 2:
        below = table[np.logical_and.accumulate(is_lost[::-1])[::-1]].tail(MOST_LINES_NAMED)
        is_lost &= ~table.index.isin([line for line, row in below.iterrows() if _is_note(row, table)])
    if is_lost.any() and not source.drop_unlabelled:
        words = [word for word in outcome.column.missing_words if word]
        advice = (
            f" If {words[0]!r} is a class, use {source.adding('not_missing', words[0])}." if words else ""
        )
        raise BonesError(
            f"{is_lost.sum():,} row(s) of {source} have no {outcome.column.name!r}, the first on line "
            f"{table.index[is_lost][0]}. dataset.drop_unlabelled=true leaves such rows out.{advice}"
        )
    if known.sum() < _FEWEST_ROWS:
        raise BonesError(f"{source} has {known.sum()} row(s) with a target. It takes {_FEWEST_ROWS} or more.")
    return known


def _is_note(row: pd.Series, table: pd.DataFrame) -> bool:
    """Whether a row holds nothing but one remark that no other row has, such as 'Source: the shops'."""
    filled = [(name, cell) for name, cell in row.dropna().items() if has_content(cell)]
    notes = [name for name, cell in filled if _REMARK.search(str(cell)) and (table[name] == cell).sum() == 1]
    return len(filled) == len(notes) <= 1
