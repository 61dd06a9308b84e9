"""Reads xlsx."""

import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd

from bones.errors import BonesError, suggest
from bones.modalities.table.reader.grid import (
    LINES_ABOVE_HEADER,
    ParsedFile,
    Row,
    TableFile,
    TableLayout,
    has_content,
    header_of,
    table_from_rows,
)

_RECALCULATE = "Open the workbook in a spreadsheet program and save it"
_UNSAVED = pd.NA
"""Stands for a formula whose value the file does not hold."""


@dataclass(frozen=True)
class _Markup:
    """What openpyxl's streaming reader leaves out. Lines count from 1, and places from 0.

    `merged` has the last line and the places of each range, by its first line. `unsaved` has the places of
    the formulas without a value, by line.
    """

    merged: dict[int, list[tuple[int, range]]]
    unsaved: dict[int, list[int]]


def read_workbook(file: TableFile, layout: TableLayout, sheet: str | None) -> ParsedFile:
    """The table on that sheet, or on the only one that has the target."""
    from openpyxl import load_workbook

    with (
        warnings.catch_warnings(action="ignore"),
        closing(load_workbook(io.BytesIO(file.contents), read_only=True, data_only=True)) as book,
    ):
        sheets = {each.title: each for each in book.worksheets}
        if sheet is None:
            fitting = [name for name, one in sheets.items() if _header_line(one, layout)] or list(sheets)[:1]
            if len(fitting) > 1:
                raise BonesError(f"Several sheets of {file} fit: {', '.join(fitting)}. Set dataset.sheet.")
            sheet = fitting[0]
        elif (sheet := str(sheet)) not in sheets:
            raise BonesError(f"{file} has no dataset.sheet={sheet}. {suggest(sheet, sheets)}")
        markup, header = _markup_of(sheets[sheet], file), _header_line(sheets[sheet], layout)
        rows = _with_merged_values(_sheet_rows(sheets[sheet]), markup, header)
        table, line = table_from_rows(_with_unsaved_marked(rows, markup, header, layout, file), layout, file)
    return ParsedFile(table, {"format": "xlsx", "sheet": sheet, "header_line": str(line)})


def refuse_unsaved_formulas(table: pd.DataFrame, file: TableFile, can_be_dropped: bool = True) -> None:
    """For the columns of a workbook that are used."""
    for name, cells in table.items():
        if (unsaved := cells.isna()).any():
            other = f"use \"dataset.drop=['{name}']\"" if can_be_dropped else "format those cells as text"
            raise BonesError(
                f"Column {name!r} of {file} has {unsaved.sum():,} formula(s) with no saved value, the first "
                f"on line {unsaved.idxmax()}. {_RECALCULATE}, or {other}."
            )


def _header_line(sheet: Any, layout: TableLayout) -> int:
    """0 if there is none."""
    filled = (row for row in _sheet_rows(sheet) if row[0] not in layout.skip_lines)
    top = list(islice((row for row in filled if any(map(has_content, row[1]))), LINES_ABOVE_HEADER))
    return header[0] if (header := header_of(top, layout)) else 0


def _sheet_rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs record a wrong size, which would cut the table short.
    width = 0
    for line, cells in enumerate(sheet.iter_rows(values_only=True), start=1):
        width = max(width, len(cells))
        yield line, ["" if cell is None else cell for cell in cells] + [""] * (width - len(cells))


def _markup_of(sheet: Any, file: TableFile) -> _Markup:
    """openpyxl tells these only of a workbook that it holds whole, at several hundred bytes a cell."""
    from openpyxl.utils.cell import coordinate_to_tuple, range_boundaries
    from openpyxl.xml.functions import iterparse

    markup, line, zeros, others = _Markup(defaultdict(list), defaultdict(list)), 0, [], 0
    with sheet._get_source() as source:
        for _, element in iterparse(source):
            if element.tag.endswith("}mergeCell"):
                left, top, right, bottom = range_boundaries(element.get("ref"))
                markup.merged[top].append((bottom, range(left - 1, right)))
            elif element.tag.endswith("}row"):
                line, column = int(element.get("r", line + 1)), 0
                for cell in element if element.find("*/{*}f") is not None else ():
                    column = coordinate_to_tuple(cell.get("r"))[1] if cell.get("r") else column + 1
                    if cell.find("{*}f") is None:
                        continue
                    if (value := cell.findtext("{*}v")) == "0":
                        zeros.append(line)
                    elif value or cell.get("t") in ("str", "inlineStr"):  # A formula may give empty text.
                        others += 1
                    else:
                        markup.unsaved[line].append(column - 1)
                element.clear()
    if zeros and not others:
        file.warn(
            f"every formula in {file} has the value 0, the first on line {zeros[0]}. Some programs save that "
            f"in place of working them out. {_RECALCULATE}, or leave their columns out with dataset.drop."
        )
    return markup


def _with_merged_values(rows: Iterator[Row], markup: _Markup, header: int) -> Iterator[Row]:
    """A merged value counts in each of its cells, but not in a title or a note, which has no other cells."""
    spans: list[tuple[int, range, Any]] = []
    for line, cells in rows:
        begun = markup.merged.get(line, []) if line > header else []
        spans = [span for span in spans if span[0] >= line]
        spans += [(last, places, cells[places[0]]) for last, places in begun if places[0] < len(cells)]
        merged = {place: value for _, places, value in spans for place in places}
        is_data = merged and any(has_content(cell) and at not in merged for at, cell in enumerate(cells))
        yield line, [merged.get(place, cell) for place, cell in enumerate(cells)] if is_data else cells


def _with_unsaved_marked(
    rows: Iterator[Row], markup: _Markup, header: int, layout: TableLayout, file: TableFile
) -> Iterator[Row]:
    lost = []
    for line, cells in rows:
        if line <= header or line in layout.skip_lines or line not in markup.unsaved:
            yield line, cells
        elif any(map(has_content, cells)):
            yield line, [_UNSAVED if at in markup.unsaved[line] else cell for at, cell in enumerate(cells)]
        else:
            lost.append(line)
    if lost:
        file.warn(
            f"{len(lost):,} row(s) hold only formulas with no saved value and are left out, the first on "
            f"line {lost[0]}. {_RECALCULATE}, or name them in dataset.skip_lines."
        )
