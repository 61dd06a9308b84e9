"""Tables for the terminal."""

from collections.abc import Iterator

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from bones.report.tables.formats import printable
from bones.report.tables.text_tables import Cell, TextTable

_WIDEST_WORDS, _NARROWEST_WORDS = 34, 13
_SHADES = ("", "bold green", "green", "yellow", "red", "bold red")


def terminal(table: TextTable, width: int, compact: bool = False) -> Group:
    """Renders a table. Columns that do not fit in `width` go into a further table, so no digit is cut off.

    A `compact` table has a bold title, and wraps its names between words before it takes a further table.
    """
    gap, words = (1, _NARROWEST_WORDS) if compact else (2, _WIDEST_WORDS)
    groups = _column_groups(table, width, gap, words) if table.rows else ()
    parts = [_table(table, columns, gap) for columns in groups]
    notes = [Text(printable(note), "dim") for note in table.all_notes()]
    answers = [Text(printable(sentence)) for sentence in (*table.answers, "")] if table.answers else []
    title = Text(printable(table.title), "bold" if compact else "underline")
    return Group(*answers, title, *parts, *notes, "")


def _column_groups(table: TextTable, width: int, gap: int, words: int) -> Iterator[list[int]]:
    def needed(column: int) -> int:
        cells = [text for row in table.rows for text in (row[column].text, row[column].interval)]
        texts = [*table.headings[column].split(" ", 1), *cells]
        longest = max(map(len, texts))
        longest_word = max((len(word) for text in texts for word in text.split()), default=0)
        wrapped = min(longest, max(words, min(longest_word, _WIDEST_WORDS)))
        return gap + (wrapped if table.is_text_column(column) else longest)

    name_columns = list(range(table.name_columns))
    group: list[int] = []
    for column in range(table.name_columns, len(table.headings)):
        if group and sum(map(needed, [*name_columns, *group, column])) > width:
            yield name_columns + group
            group = []
        group.append(column)
    yield name_columns + group


def _table(table: TextTable, columns: list[int], gap: int) -> Table:
    drawn = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap - 1, 0, 0))
    for column in columns:
        heading = Text(printable(table.headings[column]).replace(" ", "\n", 1))
        if table.is_text_column(column):
            drawn.add_column(heading, overflow="fold")
        else:
            drawn.add_column(heading, justify="right", no_wrap=True)
    for row in table.rows:
        drawn.add_row(*(_text(row[column]) for column in columns))
    return drawn


def _text(cell: Cell) -> Text:
    text = printable(cell.text), _SHADES[cell.shade]
    return Text.assemble(text, (f"\n{cell.interval}" if cell.interval else "", "dim"))
