"""Reads CSV and its relatives."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Literal

from bones.errors import BonesError
from bones.modalities.table.reader.grid import (
    LINES_ABOVE_HEADER,
    ParsedFile,
    Row,
    TableFile,
    TableLayout,
    caseless,
    table_from_rows,
)
from bones.modalities.table.reader.limits import LIMITS, require_size

_DELIMITERS = [",", ";", "\t", "|"]
_UNICODE = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"]
# No code page is a candidate: the library ranks by likeness to prose, and prefers one for a column of ₹ or ✓.
_NOT_UNICODE = "cp1252"
_SAMPLE_LINES = 30


@dataclass(frozen=True)
class TextFormat:
    """What the user has settled about a text file. `quotes` is whether they enclose cells.

    A file that `holds_prose` must not lose the quotes of a cell such as `"Great" phone` unasked.
    """

    delimiter: str | None
    encoding: str | None
    quotes: bool | None
    holds_prose: bool = False


def read_delimited(file: TableFile, layout: TableLayout, text: TextFormat) -> ParsedFile:
    """The table in a text file."""
    encoding = text.encoding or _encoding_of(file)
    try:
        lines = io.TextIOWrapper(io.BytesIO(file.contents), encoding, newline="")
        if b"\0" in file.contents:
            _refuse_nul_characters(file, lines, layout)
        if not text.encoding and encoding == _NOT_UNICODE:
            _warn_of_guessed_encoding(file, lines)
        top = list(islice(lines, LINES_ABOVE_HEADER + _SAMPLE_LINES))
        given = {"tab": "\t", "\\t": "\t"}.get(text.delimiter or "", text.delimiter)
        if len(delimiter := given or _delimiter_of(top, layout)) != 1:
            raise BonesError(f"dataset.delimiter must be one character, or tab, not {delimiter!r}.")
        require_size(file.contents.count(b"\n") - LINES_ABOVE_HEADER, 1, file)
        lines.seek(0)
        table, line = table_from_rows(_records(lines, delimiter, text, file), layout, file)
    except UnicodeDecodeError as error:
        line = file.contents.decode(encoding, "replace").partition("\ufffd")[0].count("\n") + 1
        raise BonesError(f"Line {line} of {file} is not {encoding} text. Set dataset.encoding.") from error
    except (UnicodeError, LookupError) as error:
        raise BonesError(f"Cannot read {file} as {encoding} ({error}). Set dataset.encoding.") from error
    return ParsedFile(table, {"encoding": encoding, "delimiter": delimiter, "header_line": str(line)})


def _encoding_of(file: TableFile) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(file.contents, cp_isolation=_UNICODE).best()
    return match.encoding.replace("_", "-") if match else _NOT_UNICODE


def _refuse_nul_characters(file: TableFile, lines: io.TextIOWrapper, layout: TableLayout) -> None:
    for number, line in enumerate(lines, 1):
        if "\0" in line and number not in layout.skip_lines:
            raise BonesError(
                f"Line {number} of {file} has NUL characters when it is read as {lines.encoding}. If it is "
                "UTF-16 with no byte-order mark, set dataset.encoding to utf-16-le or utf-16-be."
            )
    lines.seek(0)


def _warn_of_guessed_encoding(file: TableFile, lines: io.TextIOWrapper) -> None:
    foreign = ((number, line) for number, line in enumerate(lines, 1) if not line.isascii())
    if first := next(foreign, None):
        word = next(word for word in re.split("[,;\t|]", first[1]) if not word.isascii())
        file.warn(
            f"{file} is not UTF-8, and is taken for {lines.encoding}: line {first[0]} then has "
            f"{word.strip()[:40]!r}. If that is garbled, set dataset.encoding, for instance to cp1250."
        )
    lines.seek(0)


def _delimiter_of(lines: list[str], layout: TableLayout) -> str:
    from clevercsv import Detector

    target = caseless(layout.target)
    naming = [at for at, line in enumerate(lines) if target in caseless(line) and re.search("[,;\t|]", line)]
    # A title may have the target's name among its words, but hardly as a cell of its own.
    as_cell = (at for at in naming if target in map(caseless, re.split('[,;\t|"\ufeff]', lines[at])))
    start = layout.header_line - 1 if layout.header_line else next(as_cell, naming[0] if naming else 0)
    sample = "".join(line for line in lines[start : start + _SAMPLE_LINES] if line.strip())
    # A delimiter that the header lacks is a decimal comma, or part of some text.
    possible = [each for each in _DELIMITERS if each in sample.partition("\n")[0]] or [","]
    if len(possible) == 1:
        return possible[0]
    dialect = Detector().detect(sample, delimiters=possible)
    return dialect.delimiter if dialect and dialect.delimiter else possible[0]


def _records(lines: io.TextIOWrapper, delimiter: str, form: TextFormat, file: TableFile) -> Iterator[Row]:
    taken: list[str] = []
    ended = False

    def watched() -> Iterator[str]:
        nonlocal ended
        for number, text in enumerate(lines):
            taken.append(text if number else text.removeprefix("\ufeff"))
            yield taken[-1]
        ended = True

    quoting: Literal[0, 3] = csv.QUOTE_NONE if form.quotes is False else csv.QUOTE_MINIMAL
    reader, line = csv.reader(watched(), delimiter=delimiter, skipinitialspace=True, quoting=quoting), 1
    usual_limit = csv.field_size_limit()
    advice = "Mend it, or take quotes for ordinary characters with dataset.quotes=false."
    try:
        csv.field_size_limit(max(usual_limit, LIMITS["characters"] if form.holds_prose else 0))
        for cells in reader:
            if ended:
                raise csv.Error("a quote is never closed")
            if len(taken) > 1 and form.quotes is None and _swallows_rows(taken, cells, delimiter):
                raise BonesError(
                    f"A quote on line {line} of {file} is not closed until line {reader.line_num}, though "
                    f"those lines look like rows. {advice} If they are one row, set dataset.quotes=true."
                )
            if form.holds_prose and form.quotes is not False and _goes_on_after_quote(taken, delimiter):
                raise csv.Error("a cell goes on after its closing quote, and would lose its quotes")
            yield line, cells
            line = reader.line_num + 1
            taken.clear()
    except csv.Error as error:
        raise BonesError(f"Cannot read line {line} of {file}: {error}. {advice}") from error
    finally:
        csv.field_size_limit(usual_limit)


def _goes_on_after_quote(lines: list[str], delimiter: str) -> bool:
    """Whether a record has more than spaces between a cell's closing quote and its end."""
    trimmed = (re.sub(rf'" +(?={re.escape(delimiter)}|\r|$)', '"', line) for line in lines)
    try:
        list(csv.reader(trimmed, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    return False


def _swallows_rows(lines: list[str], cells: list[str], delimiter: str) -> bool:
    """Whether a record of several lines is rather several rows between two stray quotes."""
    least = max(len(cells) - 1, 1)
    if any(line.count(delimiter) < least for line in lines if line.strip()):
        return False
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    if any(line.rstrip().rstrip(delimiter).count(delimiter) > least for line in lines):
        return False
    # Prose, such as an address, has a space after each comma. Rows have one only if the whole file does.
    unspaced = re.compile(rf"{re.escape(delimiter)}\S")
    spanning = [cell for cell in cells if "\n" in cell or "\r" in cell]
    return any(map(unspaced.search, spanning)) or not any(map(unspaced.search, lines))
