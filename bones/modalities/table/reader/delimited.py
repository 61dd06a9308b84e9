"""Reads CSV and other delimited text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice
from typing import Literal, TextIO

from bones.modalities.table.reader.grid import TOP_ROWS, ParsedFile, Row, caseless, table_from_rows
from bones.modalities.table.reader.source import LIMITS, TableSource
from bones.support.errors import BonesError

_DELIMITERS = [",", ";", "\t", "|"]
_UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
_SAMPLE_SIZE, _SAMPLE_LINES = 2**20, 30
_MAX_LINE_LENGTH = 2**24


def read_delimited(source: TableSource, holds_prose: bool) -> ParsedFile:
    """Reads the table in a text file, streaming its lines."""
    encoding = source.encoding or _detect_encoding(source)
    try:
        with source.file.open(encoding=encoding, errors="surrogateescape", newline="") as file:
            delimiter = _detect_delimiter(file, source)
            counts = Counter(line.count(delimiter) for line in _checked_lines(file, source))

            def count_rows(width: int) -> int:
                """Counts the lines with at least half of a row's delimiters, since a row may span lines."""
                return sum(times for found, times in counts.items() if 2 * found >= width - 1)

            file.seek(0)
            rows = _records(file, delimiter, source, holds_prose)
            return table_from_rows(rows, source, count_rows, encoding=encoding, delimiter=delimiter)
    except (UnicodeError, LookupError) as error:
        raise BonesError(f"Cannot read {source} as {encoding} ({error}). Set dataset.encoding.") from error


def _detect_encoding(source: TableSource) -> str:
    """Detects the Unicode encoding. Code pages are excluded, because a short table cannot identify one."""
    import chardet

    with source.file.open("rb") as file:
        sample = file.read(_SAMPLE_SIZE)
    found = chardet.detect(sample, include_encodings=_UNICODE, no_match_encoding="utf-8", compat_names=False)
    return found["encoding"] or "utf-8"


def _checked_lines(file: TextIO, source: TableSource) -> Iterator[str]:
    """Yields the lines that are not skipped, and raises an error for binary or overlong lines."""
    file.seek(0)
    for number, line in enumerate(iter(partial(file.readline, _MAX_LINE_LENGTH), ""), 1):
        if len(line) == _MAX_LINE_LENGTH:
            raise BonesError(
                f"Line {number} of {source} has over {_MAX_LINE_LENGTH:,} characters, which is the limit. "
                f"A table may have {LIMITS['columns']:,} columns."
            )
        if number in source.skipped:
            continue
        if "\0" in line or (not line.isascii() and re.search("[\udc80-\udcff]", line)):
            fault = "has NUL characters when it is read as" if "\0" in line else "is not valid"
            raise BonesError(
                f"Line {number} of {source} {fault} {file.encoding}. Save the file as UTF-8, or name its "
                "encoding, such as dataset.encoding=cp1252 for a Western European file from Windows."
            )
        yield line


def _detect_delimiter(file: TextIO, source: TableSource) -> str:
    from clevercsv import Detector

    if given := source.delimiter:
        if len(given := "\t" if given in ("tab", "\\t") else given) != 1:
            raise BonesError(f"dataset.delimiter must be one character, or tab, not {given!r}.")
        return given
    first = (source.header_line or 1) - 1
    lines = list(islice(iter(partial(file.readline, _SAMPLE_SIZE), ""), first, first + TOP_ROWS))
    target = caseless(source.target)
    naming = [i for i, line in enumerate(lines) if target in caseless(line) and re.search("[,;\t|]", line)]
    # A title may mention the target's name, but rarely as a separate cell.
    as_cell = (i for i in naming if target in map(caseless, re.split('[,;\t|"\ufeff]', lines[i])))
    start = 0 if source.header_line else next(as_cell, naming[0] if naming else 0)
    sample = [line for line in lines[start : start + _SAMPLE_LINES] if line.strip()] or [""]
    # A character that does not occur in the header is a decimal comma or part of a text, not a delimiter.
    possible = [each for each in _DELIMITERS if each in sample[0]] or [","]
    dialect = (
        Detector().detect("".join(sample)[: _SAMPLE_SIZE // 16], delimiters=possible)
        if len(possible) > 1
        else None
    )
    return dialect.delimiter if dialect and dialect.delimiter else possible[0]


def _records(lines: Iterable[str], delimiter: str, source: TableSource, holds_prose: bool) -> Iterator[Row]:
    """Yields each record with its line number. Quotes that would merge rows or vanish from text raise."""
    record: list[str] = []

    def recorded() -> Iterator[str]:
        for number, text in enumerate(lines):
            record.append(text if number else text.removeprefix("\ufeff"))
            yield record[-1]
        if record:
            raise csv.Error("a quote is never closed")

    quoting: Literal[0, 3] = csv.QUOTE_NONE if source.quotes is False else csv.QUOTE_MINIMAL
    reader, line = csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True, quoting=quoting), 1
    previous_limit = csv.field_size_limit(_MAX_LINE_LENGTH)
    try:
        for cells in reader:
            if not quoting and (holds_prose or len(record) > 1):
                # Spaces after a closing quote are harmless. Any other text there makes this raise.
                tight = (re.sub(rf'" +(?={re.escape(delimiter)}|\r|$)', '"', text) for text in record)
                list(csv.reader(tight, delimiter=delimiter, skipinitialspace=True, strict=True))
            if len(record) > 1 and source.quotes is None and _look_like_rows(record, cells, delimiter):
                raise csv.Error(
                    "a quote encloses lines that look like rows (dataset.quotes=true allows that)"
                )
            yield line, cells
            line = reader.line_num + 1
            record.clear()
    except csv.Error as error:
        cause = "a cell continues after its closing quote" if "expected after" in str(error) else error
        raise BonesError(
            f"Cannot read line {line} of {source}, whose record runs until line {reader.line_num}: {cause}. "
            "Fix it, or treat quotes as ordinary characters with dataset.quotes=false."
        ) from error
    finally:
        csv.field_size_limit(previous_limit)


def _look_like_rows(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Returns whether each line of a multi-line record has a full row's delimiters, and is not prose."""
    least, filled = max(len(cells) - 1, 1), [line.rstrip("\r\n") for line in lines if line.strip()]
    if not all(
        line.rstrip(delimiter + " ").count(delimiter) <= least <= line.count(delimiter) for line in filled
    ):
        return False
    # Prose, such as an address, has a space after each comma. Rows have one only if all delimiters do.
    unspaced = re.compile(rf"{re.escape(delimiter)}\S")
    spanning = [cell for cell in cells if "\n" in cell or "\r" in cell]
    return any(map(unspaced.search, spanning)) or not any(map(unspaced.search, lines))
