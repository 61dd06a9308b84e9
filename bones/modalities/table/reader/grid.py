"""From rows of cells to a table: where the header is, and which rows belong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pandas as pd

from bones.errors import BonesError, suggest
from bones.modalities.table.reader.limits import require_size

Row = tuple[int, Sequence[Any]]
"""A line's number and its cells. An empty cell is ''."""

LINES_ABOVE_HEADER = 200
_CELLS_PER_BLOCK = 2**19
_TOTAL = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)


@dataclass(frozen=True)
class TableLayout:
    """What is known of where the table lies: a name in its header, and lines to use or skip."""

    target: str
    header_line: int | None
    skip_lines: Collection[int]


def trimmed(name: object) -> str:
    """Text without surrounding spaces, in Unicode's composed form."""
    return unicodedata.normalize("NFC", str(name)).strip()


def caseless(name: object) -> str:
    """The same without letter case or repeated spaces, for comparing names."""
    return " ".join(trimmed(name).casefold().split())


def find_column(name: object, columns: Collection[str], setting: str) -> str:
    """Letter case matters only where it tells two columns apart."""
    alike = [column for column in columns if caseless(column) == caseless(name)]
    if trimmed(name) in columns or len(alike) == 1:
        return trimmed(name) if trimmed(name) in columns else alike[0]
    choices = suggest(name, columns) if len(columns) <= 40 else suggest(name, columns).partition("Choices")[0]
    raise BonesError(f"{setting} names {name!r}, and the table has no such column. {choices}")


def header_of(rows: Sequence[Row], layout: TableLayout) -> Row | None:
    """Of the rows that name the target, the fullest: a title or a note may name it too."""
    if layout.header_line:
        return next((row for row in rows if row[0] == layout.header_line), None)
    naming = [row for row in rows if caseless(layout.target) in map(caseless, row[1])]
    return max(naming, key=_filled, default=None)


def _filled(row: Row) -> int:
    return sum(bool(trimmed(cell)) for cell in row[1])


def table_from_rows(rows: Iterable[Row], layout: TableLayout, source: object) -> tuple[pd.DataFrame, int]:
    """The cells under the header, indexed by line, and the header's line."""
    rest = (row for row in rows if row[0] not in layout.skip_lines and any(map(_has_content, row[1])))
    first = list(islice(rest, LINES_ABOVE_HEADER))
    if not first:
        raise BonesError(f"{source} is empty.")
    if layout.header_line and not header_of(first, layout):
        raise BonesError(
            f"dataset.header_line={layout.header_line} is not a filled line near the top of {source}."
        )
    line, cells = header_of(first, layout) or max(first, key=_filled)
    names = [trimmed(cell) or f"Unnamed: {place}" for place, cell in enumerate(cells)]
    find_column(layout.target, names, "dataset.target")
    for name, times in Counter(names).items():
        if times > 1:
            raise BonesError(f"Line {line} of {source} names {times} columns {name!r}. Rename them.")

    require_size(0, _filled((line, cells)), source)
    body = chain((row for row in first if row[0] > line), rest)
    blocks = list(_blocks(body, names, len(_without_empty_end(cells)), source))
    if not blocks:
        raise BonesError(f"{source} has no rows under its header, on line {line}.")
    table = pd.concat(blocks)
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not trimmed(cell)]
    table = table.drop(columns=[name for name in unnamed if not table[name].map(_has_content).any()])
    _refuse_totals(table, source)
    return table, line


def _has_content(cell: object) -> bool:
    return not isinstance(cell, str) or bool(cell.strip())


def _without_empty_end(cells: Sequence[Any]) -> Sequence[Any]:
    return cells[: max(place for place, cell in enumerate(cells, 1) if _has_content(cell))]


def _blocks(rows: Iterator[Row], names: list[str], least: int, source: object) -> Iterator[pd.DataFrame]:
    """A block at a time, since text takes far less memory in a DataFrame than in lists."""

    def fitted(line: int, cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) < least or len(_without_empty_end(cells)) > len(names):
            raise BonesError(
                f"Line {line} of {source} has {len(cells)} cell(s), and the header {least}. Mend it, "
                f"leave it out with dataset.skip_lines=[{line}], or set dataset.delimiter."
            )
        return [*cells, *[""] * len(names)][: len(names)]

    count = 0
    while block := list(islice(rows, _CELLS_PER_BLOCK // len(names))):
        require_size(count := count + len(block), least, source)
        cells = [row if len(row) == len(names) else fitted(line, row) for line, row in block]
        yield pd.DataFrame(cells, [line for line, _ in block], names)


def _refuse_totals(table: pd.DataFrame, source: object) -> None:
    for name, cell in table.iloc[-1].items():
        if _TOTAL.fullmatch(trimmed(cell)) and (table[name] == cell).sum() == 1:
            raise BonesError(
                f"Line {table.index[-1]} of {source} looks like a row of totals: its {name!r} is {cell!r}. "
                f"Leave it out with dataset.skip_lines=[{table.index[-1]}], or move it up if it is data."
            )
