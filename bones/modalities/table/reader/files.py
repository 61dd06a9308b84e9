"""Reads delimited text, Parquet and xlsx into cells. A file's first bytes tell which it is."""

import csv
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from bones.errors import BonesError, reworded, suggest
from bones.modalities.table.reader.grid import (
    LINES_ABOVE_HEADER,
    Row,
    TableLayout,
    caseless,
    header_of,
    table_from_rows,
    trimmed,
)
from bones.modalities.table.reader.limits import require_size, require_within

_DELIMITERS = [",", ";", "\t", "|"]
# Guessing among all the code pages often mistakes one for another, without a word.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_SAMPLE_LINES = 30


@dataclass(frozen=True)
class ParsedFile:
    """`table` is indexed by line, or by row in a file that has no lines. `form` says how it was read."""

    table: pd.DataFrame
    form: dict[str, str]


def read_cells(
    path: Path, layout: TableLayout, delimiter: str | None, encoding: str | None, sheet: str | None
) -> ParsedFile:
    """The table in a file. The settings that are None are inferred."""
    try:
        require_within("bytes", path.stat().st_size, path, "Save a sample of its rows.")
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise BonesError(f"Cannot read dataset.path={path}: {error.strerror}.") from error
    if start == b"\xd0\xcf\x11\xe0" or start.startswith(b"\x1f\x8b"):
        raise BonesError(f"{path} is an old Excel file or a compressed one. Save it as CSV, xlsx or Parquet.")
    if start not in (b"PAR1", b"PK\x03\x04"):
        return _delimited(path, layout, delimiter, encoding)
    with reworded(f"Cannot read {path} as {'Parquet' if start == b'PAR1' else 'xlsx'}"):
        return _parquet(path, layout) if start == b"PAR1" else _workbook(path, layout, sheet)


def _delimited(path: Path, layout: TableLayout, delimiter: str | None, encoding: str | None) -> ParsedFile:
    raw = path.read_bytes()
    encoding = encoding or _encoding_of(raw, path)
    try:
        lines = io.TextIOWrapper(io.BytesIO(raw), encoding, newline="")
        top = list(islice(lines, LINES_ABOVE_HEADER + _SAMPLE_LINES))
        delimiter = {"tab": "\t", "\\t": "\t"}.get(delimiter or "", delimiter) or _delimiter_of(top, layout)
        if len(delimiter) != 1:
            raise BonesError(f"dataset.delimiter must be one character, or tab, not {delimiter!r}.")
        require_size(raw.count(b"\n") - LINES_ABOVE_HEADER, 1, path)
        lines.seek(0)
        table, line = table_from_rows(_records(lines, delimiter, path), layout, path)
    except (UnicodeError, LookupError) as error:
        raise BonesError(f"Cannot read {path} as {encoding} ({error}). Set dataset.encoding.") from error
    return ParsedFile(table, {"encoding": encoding, "delimiter": delimiter, "header_line": str(line)})


def _encoding_of(raw: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    if b"\0" not in raw[:1000] and (
        raw.isascii() or from_bytes(raw, cp_isolation=["utf_8"], threshold=9).best()
    ):
        return "utf-8"
    if guess := from_bytes(raw, cp_isolation=_ENCODINGS).best():
        return guess.encoding
    raise BonesError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Set dataset.encoding.")


def _delimiter_of(lines: list[str], layout: TableLayout) -> str:
    from clevercsv import Detector

    has_target = (caseless(layout.target) in caseless(line) and re.search("[,;\t|]", line) for line in lines)
    naming = (at for at, is_header in enumerate(has_target) if is_header)
    start = layout.header_line - 1 if layout.header_line else next(naming, 0)
    sample = "".join(line for line in lines[start : start + _SAMPLE_LINES] if line.strip())
    # A delimiter that the header lacks is a decimal comma, or part of some text.
    possible = [each for each in _DELIMITERS if each in sample.partition("\n")[0]] or [","]
    if len(possible) == 1:
        return possible[0]
    dialect = Detector().detect(sample, delimiters=possible)
    return dialect.delimiter if dialect and dialect.delimiter else possible[0]


def _records(lines: io.TextIOWrapper, delimiter: str, path: Path) -> Iterator[Row]:
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        yield lines.readline().removeprefix("\ufeff")
        yield from lines
        ended = True

    reader, line = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True), 1
    try:
        for cells in reader:
            if ended:
                raise csv.Error("a quote is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise BonesError(f"Cannot read line {line} of {path}: {error}. Check its quotes.") from error


def _parquet(path: Path, layout: TableLayout) -> ParsedFile:
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        require_size(file.metadata.num_rows, file.metadata.num_columns, path)
        table = file.read().to_pandas().rename(columns=trimmed)
    table.index = pd.RangeIndex(1, len(table) + 1)
    return ParsedFile(table.drop(index=list(layout.skip_lines), errors="ignore"), {"format": "Parquet"})


def _workbook(path: Path, layout: TableLayout, sheet: str | None) -> ParsedFile:
    from openpyxl import load_workbook

    with (
        warnings.catch_warnings(action="ignore"),
        path.open("rb") as file,
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheets = {each.title: each for each in book.worksheets}
        if sheet is None:
            tops = {name: list(islice(_sheet_rows(one), LINES_ABOVE_HEADER)) for name, one in sheets.items()}
            fitting = [name for name, rows in tops.items() if header_of(rows, layout)] or list(sheets)[:1]
            if len(fitting) > 1:
                raise BonesError(f"Several sheets of {path} fit: {', '.join(fitting)}. Set dataset.sheet.")
            sheet = fitting[0]
        elif (sheet := str(sheet)) not in sheets:
            raise BonesError(f"{path} has no dataset.sheet={sheet}. {suggest(sheet, sheets)}")
        table, line = table_from_rows(_sheet_rows(sheets[sheet]), layout, path)
    return ParsedFile(table, {"format": "xlsx", "sheet": sheet, "header_line": str(line)})


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
    width = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        width = max(width, len(cells))
        yield line, ["" if cell is None else cell for cell in cells] + [""] * (width - len(cells))
