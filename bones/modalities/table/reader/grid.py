"""Builds a table from rows of cells: finds the header, and checks the rows against it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pandas as pd

from bones.modalities.table.reader.source import LIMITS, TableSource, require_size
from bones.support.errors import BonesError, suggest

Row = tuple[int, Sequence[Any]]
"""A line number and the line's cells. An empty cell is ''."""

TOP_ROWS = 200
"""The number of non-empty rows that are searched for the header."""
_CELLS_PER_BLOCK = 2**19
_REMARK = re.compile(r"[^\W\d]: |(?:[^\W\d]\S* ){3}\S")
_NUMBER = re.compile(r"(?<![\w.])[-+]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class ParsedFile:
    """A file's cells. `table` is indexed by line or row number, and `form` describes the file's format."""

    table: pd.DataFrame
    target: str
    form: dict[str, str]

    def named(self, source: TableSource, key: str) -> set[str]:
        """Returns the columns that the setting `key` lists."""
        return {find_column(name, list(self.table), f"dataset.{key}") for name in source.listed(key)}


def trimmed(name: object) -> str:
    """Strips surrounding spaces, and normalises to Unicode NFC."""
    return unicodedata.normalize("NFC", str(name)).strip()


def caseless(name: object) -> str:
    """Normalises letter case and spacing, for comparing names."""
    return " ".join(trimmed(name).casefold().split())


def has_content(cell: object) -> bool:
    """Returns whether a cell is more than white space."""
    return not isinstance(cell, str) or bool(cell.strip())


def find_column(name: object, columns: Collection[str], setting: str, header: str = "the table") -> str:
    """Returns the column that a `setting` names. Case matters only if it distinguishes two columns."""
    alike = [column for column in columns if caseless(column) == caseless(name)]
    if trimmed(name) in columns or len(alike) == 1:
        return trimmed(name) if trimmed(name) in columns else alike[0]
    choices = suggest(name, columns) if len(columns) <= 40 else suggest(name, columns).partition("Choices")[0]
    raise BonesError(f"{setting} names {name!r}, and {header} has no such column. {choices}")


def column_names(header: Sequence[Any], subject: object) -> list[str]:
    """Returns the names in a header, which must be distinct. An empty cell is named as in pandas."""
    names = [trimmed(cell) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    for name, times in Counter(names).items():
        if times > 1:
            raise BonesError(f"{subject} names {times} columns {name!r}. Rename them.")
    return names


def filled_rows(rows: Iterable[Row], source: TableSource) -> Iterator[Row]:
    """Yields the rows that are neither empty nor skipped, and raises an error for a row that is too wide."""
    for row in rows:
        if (
            row[0] >= (source.header_line or 0)
            and row[0] not in source.skipped
            and any(map(has_content, row[1]))
        ):
            if len(row[1]) > LIMITS["columns"]:
                require_size(0, len(_filled(row)), source)
            yield row


def header_of(top: Sequence[Row], source: TableSource) -> Row | None:
    """Returns the row that names the target and has the most cells that differ in shape from the data.

    The target's name alone is not enough, because a title or a class label may equal it.
    """
    if source.header_line:
        return next((row for row in top if row[0] == source.header_line), None)
    naming = [row for row in top if caseless(source.target) in map(caseless, row[1])]
    lines = {line for line, _ in naming}
    data = {shape for row in top if row[0] not in lines for shape in _shapes(row)}
    return max(naming, key=lambda row: (len(set(_shapes(row)) - data), len(_filled(row))), default=None)


def table_from_rows(
    rows: Iterable[Row], source: TableSource, count_rows: Callable[[int], int], **form: str
) -> ParsedFile:
    """Builds the table below the header. `form` describes the file's format.

    `count_rows` maps the table's width to the file's number of rows, so that an oversized table is rejected
    before it is loaded.
    """
    rest = filled_rows(rows, source)
    if not (top := list(islice(rest, TOP_ROWS))):
        raise BonesError(f"{source} is empty.")
    if not (header := header_of(top, source)) and source.header_line:
        raise BonesError(f"dataset.header_line={source.header_line} is not a filled line of {source}.")
    line, cells = header or max(top, key=lambda row: len(_filled(row)))
    body = [row for row in top if row[0] > line]
    if source.row_names and body and all(len(row) == len(cells) + 1 for _, row in body):
        cells = ["", *cells]
    names, width = column_names(cells, f"Line {line} of {source}"), len(_without_trailing_blanks(cells))
    if len(names) == 1:
        raise BonesError(
            f"Line {line} of {source} is one cell, {names[0][:60]!r}. Set dataset.delimiter to the "
            "column separator, as in \"dataset.delimiter=' '\"."
        )
    where = f"the header on line {line} of {source} (see dataset.header_line)"
    target = find_column(source.target, names, "dataset.target", where)
    if not body:
        raise BonesError(f"{source} has no rows under its header, on line {line}.")
    if not source.header_line:
        _check_no_data_above([*top[: -len(body) - 1], (line, cells)], body, names.index(target), source)
    require_size(count_rows(width) - TOP_ROWS, width, source)

    table = pd.concat(_blocks(_with_padded_notes(chain(body, rest), width), names, width, source))
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not trimmed(cell)]
    table = table.drop(columns=[name for name in unnamed if not table[name].map(has_content).any()])
    return ParsedFile(table.iloc[:, int(source.row_names) :], target, {**form, "header_line": str(line)})


def _filled(row: Row) -> list[Any]:
    return list(filter(has_content, row[1]))


def _shapes(row: Row) -> list[str]:
    """Returns the non-empty cells with each number replaced by 0, so that 12 kg and 7.5 kg are equal.

    A line with a single cell is split, since it may be a row with another delimiter.
    """
    cells = re.split(r"[;\t|]|,(?=\S)", str(row[1][0])) if len(row[1]) == 1 else _filled(row)
    return [_NUMBER.sub("0", trimmed(cell)) for cell in cells]


def _check_no_data_above(
    heading: Sequence[Row], body: Sequence[Row], target: int, source: TableSource
) -> None:
    """Raises an error if a row of `heading`, the titles and the header, resembles the rows of `body`."""
    header_line, header = heading[-1]
    body = [row for row in body if _shapes(row) != _shapes(heading[-1]) or "0" in _shapes(row)]
    known = {shape for row in body for shape in _shapes(row)}
    labels = {caseless(cell) for _, cells in body for cell in cells[target : target + 1]}
    for row in heading:
        alike = [shape in known for shape in _shapes(row)]
        has_label = len(row[1]) == len(header) and caseless(row[1][target]) in labels
        is_full_row = len(alike) == len(header) and alike[target]
        if row[0] == header_line:  # pandas may have named the columns 0, 1, 2 and so on.
            is_data = has_label and all(alike) and list(map(trimmed, header[:3])) != ["0", "1", "2"]
        else:
            is_data = len(alike) > 1 and (has_label or is_full_row or 2 * sum(alike) > len(alike))
        if is_data:
            raise BonesError(
                f"Line {row[0]} of {source} looks like data, but is not below a header. Put the columns' "
                f"names on top, or leave out all data up to line {header_line} with "
                f"dataset.header_line={header_line}."
            )


def _without_trailing_blanks(cells: Sequence[Any]) -> Sequence[Any]:
    return cells[: max(count for count, cell in enumerate(cells, 1) if has_content(cell))]


def is_remark(cell: object) -> bool:
    """Returns whether a cell has a label with a colon or four words, as in 'Source: the shops'."""
    return isinstance(cell, str) and bool(_REMARK.search(cell))


def _with_padded_notes(rows: Iterable[Row], width: int) -> Iterator[Row]:
    """Pads the remarks that end a file to the table's width, as a spreadsheet would save them."""
    remarks: list[Row] = []
    for row in rows:
        if len(row[1]) < width and len(_shapes(row)) == 1 and is_remark(row[1][0]):
            remarks.append(row)
        else:
            yield from (*remarks, row)
            remarks.clear()
    yield from ((line, [cells[0], *[""] * (width - 1)]) for line, cells in remarks)


def _blocks(rows: Iterator[Row], names: list[str], width: int, source: TableSource) -> Iterator[pd.DataFrame]:
    """Yields the table in blocks, because text takes far less memory in a DataFrame than in lists."""

    def padded(line: int, cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) < width or len(_without_trailing_blanks(cells)) > len(names):
            raise BonesError(
                f"Line {line} of {source} has {len(cells)} cell(s), and the header {width}. Fix it, or use "
                f"{source.skipping([line])} or dataset.delimiter. If each row starts with its name, as R "
                "writes tables, set dataset.row_names=true."
            )
        return [*cells, *[""] * len(names)][: len(names)]

    count = 0
    while block := list(islice(rows, max(_CELLS_PER_BLOCK // len(names), 1))):
        require_size(count := count + len(block), width, source)
        cells = [row if len(row) == len(names) else padded(line, row) for line, row in block]
        yield pd.DataFrame(cells, [line for line, _ in block], names)
