"""From rows of cells to a table: where the header is, and which rows belong."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import pandas as pd

from bones.modalities.table.reader.limits import LIMITS, require_size
from bones.modalities.table.reader.source import TableSource
from bones.support.errors import BonesError, suggest

Row = tuple[int, Sequence[Any]]
"""A line's number and its cells. An empty cell is ''."""

TOP_ROWS = 200
"""The header is looked for among this many filled rows."""
_CELLS_PER_BLOCK = 2**19
_NUMBER = re.compile(r"(?<![\w.])[-+]?\.?\d[\d.,]*(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class ParsedFile:
    """`table` is indexed by line, or by row in a file that has no lines. `form` says how it was read."""

    table: pd.DataFrame
    target: str
    form: dict[str, str]

    def named(self, source: TableSource, key: str) -> set[str]:
        """The columns that a setting lists."""
        return {find_column(name, list(self.table), f"dataset.{key}") for name in source.listed(key)}


def trimmed(name: object) -> str:
    """Text without surrounding spaces, in Unicode's composed form."""
    return unicodedata.normalize("NFC", str(name)).strip()


def caseless(name: object) -> str:
    """Trimmed text without letter case or repeated spaces, for comparing names."""
    return " ".join(trimmed(name).casefold().split())


def has_content(cell: object) -> bool:
    """Whether a cell is more than spaces."""
    return not isinstance(cell, str) or bool(cell.strip())


def find_column(name: object, columns: Collection[str], setting: str, header: str = "the table") -> str:
    """The column that a `setting` names. Letter case matters only where it tells two columns apart."""
    alike = [column for column in columns if caseless(column) == caseless(name)]
    if trimmed(name) in columns or len(alike) == 1:
        return trimmed(name) if trimmed(name) in columns else alike[0]
    choices = suggest(name, columns) if len(columns) <= 40 else suggest(name, columns).partition("Choices")[0]
    raise BonesError(f"{setting} names {name!r}, and {header} has no such column. {choices}")


def column_names(header: Sequence[Any], subject: object) -> list[str]:
    """Distinct names for a header's cells. An empty cell is named as pandas names it."""
    names = [trimmed(cell) or f"Unnamed: {index}" for index, cell in enumerate(header)]
    for name, times in Counter(names).items():
        if times > 1:
            raise BonesError(f"{subject} names {times} columns {name!r}. Rename them.")
    return names


def filled_rows(rows: Iterable[Row], source: TableSource) -> Iterator[Row]:
    """The rows that are neither empty nor left out by a setting. One that is too wide is refused."""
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
    """Of the rows that name the target, the one with the most cells that are unlike those of the other rows.

    A title may name the target too, and so may a class.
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
    """The cells under the header. `form` says what else is known of the file.

    `count_rows` takes the table's width and counts the file's rows, so that a table that is too large is
    refused before it takes any memory.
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
    names, width = column_names(cells, f"Line {line} of {source}"), len(_without_empty_end(cells))
    if len(names) == 1:
        raise BonesError(
            f"Line {line} of {source} is one cell, {names[0][:60]!r}. Set dataset.delimiter to what parts "
            "the columns, as in \"dataset.delimiter=' '\"."
        )
    where = f"the header on line {line} of {source} (see dataset.header_line)"
    target = find_column(source.target, names, "dataset.target", where)
    if not body:
        raise BonesError(f"{source} has no rows under its header, on line {line}.")
    if not source.header_line:
        _refuse_data_outside([*top[: -len(body) - 1], (line, cells)], body, names.index(target), source)
    require_size(count_rows(width) - TOP_ROWS, width, source)

    table = pd.concat(_blocks(chain(body, rest), names, width, source))
    unnamed = [name for name, cell in zip(names, cells, strict=True) if not trimmed(cell)]
    table = table.drop(columns=[name for name in unnamed if not table[name].map(has_content).any()])
    return ParsedFile(table.iloc[:, int(source.row_names) :], target, {**form, "header_line": str(line)})


def _filled(row: Row) -> list[Any]:
    return list(filter(has_content, row[1]))


def _shapes(row: Row) -> list[str]:
    """The filled cells with 0 in place of each number, so that 12 kg and 7.5 kg are alike.

    A line of one cell may be a row with another delimiter.
    """
    cells = re.split(r"[;\t|]|,(?=\S)", str(row[1][0])) if len(row[1]) == 1 else _filled(row)
    return [_NUMBER.sub("0", trimmed(cell)) for cell in cells]


def _refuse_data_outside(
    heading: Sequence[Row], body: Sequence[Row], target: int, source: TableSource
) -> None:
    """Refuses a row like those of the `body` among the `heading`, which is the titles and the header."""
    header_line, header = heading[-1]
    body = [row for row in body if _shapes(row) != _shapes(heading[-1]) or "0" in _shapes(row)]
    known = {shape for row in body for shape in _shapes(row)}
    labels = {caseless(cell) for _, cells in body for cell in cells[target : target + 1]}
    for row in heading:
        alike = [shape in known for shape in _shapes(row)]
        has_label = len(row[1]) == len(header) and caseless(row[1][target]) in labels
        is_whole = len(alike) == len(header) and alike[target]
        if row[0] == header_line:  # Columns may be numbered, as pandas numbers them.
            is_data = has_label and all(alike) and list(map(trimmed, header[:3])) != ["0", "1", "2"]
        else:
            is_data = len(alike) > 1 and (has_label or is_whole or 2 * sum(alike) > len(alike))
        if is_data:
            raise BonesError(
                f"Line {row[0]} of {source} looks like data, but is not below a header. Put the columns' "
                f"names on top, or leave out all data up to line {header_line} with "
                f"dataset.header_line={header_line}."
            )


def _without_empty_end(cells: Sequence[Any]) -> Sequence[Any]:
    return cells[: max(count for count, cell in enumerate(cells, 1) if has_content(cell))]


def _blocks(rows: Iterator[Row], names: list[str], width: int, source: TableSource) -> Iterator[pd.DataFrame]:
    """A block at a time, since text takes far less memory in a DataFrame than in lists."""

    def fitted(line: int, cells: Sequence[Any]) -> Sequence[Any]:
        if len(cells) < width or len(_without_empty_end(cells)) > len(names):
            raise BonesError(
                f"Line {line} of {source} has {len(cells)} cell(s), and the header {width}. Fix it, or use "
                f"{source.skipping([line])} or dataset.delimiter. If each row starts with its name, as R "
                "writes tables, set dataset.row_names=true."
            )
        return [*cells, *[""] * len(names)][: len(names)]

    count = 0
    while block := list(islice(rows, max(_CELLS_PER_BLOCK // len(names), 1))):
        require_size(count := count + len(block), width, source)
        cells = [row if len(row) == len(names) else fitted(line, row) for line, row in block]
        yield pd.DataFrame(cells, [line for line, _ in block], names)
