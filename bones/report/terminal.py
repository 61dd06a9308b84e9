"""Tables for the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from bones.report.formats import printable
from bones.report.sheets import Cell, Sheet

_WIDEST_WORDS = 34


def terminal(sheet: Sheet, width: int) -> Group:
    """Columns that do not fit in `width` go into a further table, so that no digit is cut."""
    tables = [_table(sheet, columns) for columns in _column_groups(sheet, width)] if sheet.rows else []
    notes = [Text(printable(note), "dim") for note in sheet.notes]
    return Group(Text(printable(sheet.title), "underline"), *tables, *notes, "")


def _column_groups(sheet: Sheet, width: int) -> Iterator[list[int]]:
    def needed(column: int) -> int:
        texts = [*sheet.headings[column].split(), *(text for row in sheet.rows for text in row[column])]
        return 2 + min(_WIDEST_WORDS, max(map(len, texts)))

    labels = list(range(sheet.labels))
    group: list[int] = []
    for column in range(sheet.labels, len(sheet.headings)):
        if group and sum(map(needed, [*labels, *group, column])) > width:
            yield labels + group
            group = []
        group.append(column)
    yield labels + group


def _table(sheet: Sheet, columns: list[int]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for column in columns:
        heading = Text(printable(sheet.headings[column]).replace(" ", "\n", 1))
        if sheet.holds_words(column):
            table.add_column(heading, overflow="fold")
        else:
            table.add_column(heading, justify="right", no_wrap=True)
    for row in sheet.rows:
        table.add_row(*(_text(row[column]) for column in columns))
    return table


def _text(cell: Cell) -> Text:
    return Text.assemble(printable(cell.text), (f"\n{cell.interval}" if cell.interval else "", "dim"))
