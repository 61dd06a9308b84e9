"""Reads xlsx workbooks."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from typing import Any
from zipfile import ZipFile

import pandas as pd

from bones.modalities.table.reader import grid
from bones.modalities.table.reader.grid import ParsedFile, Row, has_content
from bones.modalities.table.reader.source import SAVE_A_SAMPLE, TableSource, require_within
from bones.support.errors import BonesError, suggest


def read_workbook(source: TableSource) -> ParsedFile:
    """Reads the chosen sheet, or the only sheet with the target. A formula without a value is `pd.NA`."""
    from openpyxl import load_workbook

    with ZipFile(source.file) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
    require_within("bytes", unpacked, f"Unpacked, {source}", SAVE_A_SAMPLE)
    with (
        source.file.open("rb") as file,
        warnings.catch_warnings(action="ignore"),
        closing(load_workbook(file, read_only=True, data_only=True)) as book,
    ):
        sheets = {each.title: each for each in book.worksheets}
        if source.sheet is None:
            fitting = [name for name, one in sheets.items() if _header_line(one, source)] or list(sheets)[:1]
            if len(fitting) > 1:
                raise BonesError(f"Several sheets of {source} fit: {', '.join(fitting)}. Set dataset.sheet.")
            name = fitting[0]
        elif (name := str(source.sheet)) not in sheets:
            raise BonesError(f"{source} has no dataset.sheet={name}. {suggest(name, sheets)}")
        markup = _Markup(sheets[name])
        rows = markup.applied(_sheet_rows(sheets[name]), _header_line(sheets[name], source))
        return grid.table_from_rows(rows, source, lambda _: markup.filled_rows, format="xlsx", sheet=name)


def _header_line(sheet: Any, source: TableSource) -> int:
    """Returns the header's line number, or 0 if the sheet has no header."""
    header = grid.header_of(list(islice(grid.filled_rows(_sheet_rows(sheet), source), grid.TOP_ROWS)), source)
    return header[0] if header else 0


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would truncate the table.
    width = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        width = max(width, len(cells))
        yield line, ["" if cell is None else cell for cell in cells] + [""] * (width - len(cells))


class _Markup:
    """A sheet's merged ranges by first line, its formulas without a value, and its number of non-empty rows.

    This parses the XML again, because openpyxl exposes merged ranges only outside its read-only mode. That
    mode holds the whole workbook, at a measured 380 bytes a cell, before its size can be checked.
    """

    def __init__(self, sheet: Any) -> None:
        from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
        from openpyxl.xml.functions import iterparse

        self.merged: dict[int, list[tuple[int, range]]] = defaultdict(list)
        self.filled_rows, line, column, has_results = 0, 0, 0, False
        empty, zeros = set[tuple[int, int]](), set[tuple[int, int]]()
        with sheet._get_source() as xml:
            for _, element in iterparse(xml):
                if element.tag.endswith("}mergeCell"):
                    left, top, right, bottom = range_boundaries(element.get("ref"))
                    self.merged[top].append((bottom, range(left - 1, right)))
                elif element.tag.endswith("}row"):
                    line, column = int(element.get("r", line + 1)), 0
                    self.filled_rows += any(map(len, element))
                    for cell in element if element.find("*/{*}f") is not None else ():
                        column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                        if cell.find("{*}f") is None:
                            continue
                        if (value := cell.findtext("{*}v")) == "0":
                            zeros.add((line, column - 1))
                        elif value or cell.get("t") in ("str", "inlineStr"):  # A result may be empty text.
                            has_results = True
                        else:
                            empty.add((line, column - 1))
                    element.clear()
        # A program that does not evaluate formulas, such as XlsxWriter, saves 0 for all of them.
        self.unsaved = empty if has_results else empty | zeros

    def applied(self, rows: Iterator[Row], header: int) -> Iterator[Row]:
        """Marks formulas without a value, and copies a merged value to all its cells, except in a note."""
        spans: list[tuple[int, range, Any]] = []
        for line, cells in rows:
            if line > header and self.unsaved:
                cells = [pd.NA if (line, i) in self.unsaved else cell for i, cell in enumerate(cells)]
            starting = self.merged.get(line, []) if line > header else []
            spans = [span for span in spans if span[0] >= line]
            spans += [
                (last, columns, cells[columns[0]]) for last, columns in starting if columns[0] < len(cells)
            ]
            merged = {column: value for _, columns, value in spans for column in columns}
            is_data = merged and any(has_content(cell) and i not in merged for i, cell in enumerate(cells))
            yield line, [merged.get(i, cell) for i, cell in enumerate(cells)] if is_data else cells
