"""The summary run of a sweep, and tables for the description of a run."""

import re
from bisect import bisect
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from bones.report.output.contents import Section, sections_of
from bones.report.output.files import MANIFEST, write_report
from bones.report.tables.formats import markdown, markdown_text, printable
from bones.report.tables.text_tables import TextTable
from bones.support.console import progress
from bones.tracking.store.artifacts import array_reader
from bones.tracking.store.store import Store

_LONGEST_DESCRIPTION = 5000
_MOST_NAMED, _LONGEST_NAME = 16, 200
# In characters. MLflow widens a description to its longest line, which would push the prose off the screen.
_TABLE_WIDTH, _COLUMN_GAP = 100, 2


def log_summary(store: Store, sweep: str, started: int, runs: pd.DataFrame) -> None:
    """Logs a run with a report on `runs` as its artifacts, and their leaderboards as its description.

    Its start time is the sweep's, `started` in milliseconds, so that the newest run is always a job's.
    """
    with array_reader(store.client, runs) as read, TemporaryDirectory() as folder:
        sections = sections_of(runs, read)
        description = describe_sections(sections)
        with progress("Summary") as update:
            write_report(sections, Path(folder), pdf=False, update=update)
        (Path(folder) / MANIFEST).unlink()
        tags = {"sweep": sweep, "summary": "true", "mlflow.note.content": description}
        with store.start_run(f"summary of sweep {sweep}", tags, started) as run:
            store.client.log_artifacts(run.id, folder)


def describe_sections(sections: Sequence[Section]) -> str:
    """Returns a description with the leaderboards that fit in it, and the names of the others."""
    titled = [(each.title, each.tables[0]) for each in sections if each.tables]
    return describe_tables("The full tables and the plots are in Artifacts, as index.html.", titled)


def describe_tables(opening: str, tables: Sequence[tuple[str, TextTable]]) -> str:
    """Returns the Markdown `opening` and as many (title, table) pairs as fit in a run's description."""
    boards = [(markdown_text(title), _table_for_description(table)) for title, table in tables]
    left_out: list[str] = []
    while True:
        text = f"{opening}\n"
        if left_out:
            names = "".join(f"\n- {title[:_LONGEST_NAME]}" for title in left_out[:_MOST_NAMED])
            names += f"\n- and {len(left_out) - _MOST_NAMED} more" if len(left_out) > _MOST_NAMED else ""
            text += f"\nOnly Artifacts has space for {len(left_out)} of the leaderboards:\n{names}\n"
        text += "".join(f"\n## {title}\n\n{table}" for title, table in boards)
        if len(text) < _LONGEST_DESCRIPTION or not boards:
            return text
        left_out.insert(0, boards.pop()[0])


def _table_for_description(table: TextTable) -> str:
    """Returns Markdown for the leading columns that fit in the description.

    The grid is a code block, since MLflow draws the cells of a Markdown table without any padding.
    """
    rows = [table.headings, *([f"{cell.text} {cell.interval}" for cell in row] for row in table.rows)]
    rows = [[printable(text).strip() for text in row] for row in rows]
    widths = [max(map(len, column)) + _COLUMN_GAP for column in zip(*rows, strict=True)]
    count = max(table.name_columns + 1, bisect(list(accumulate(widths)), _TABLE_WIDTH))
    grid = "\n".join("".join(map(str.ljust, row[:count], widths)).rstrip() for row in rows)
    fence = "```" + max(re.findall("`+", grid), default="")  # It must be longer than any in a user's names.
    paragraphs = markdown(replace(table, meanings=table.meanings[:count])).split("\n\n")
    return "\n\n".join(f"{fence}\n{grid}\n{fence}" if each.startswith("|") else each for each in paragraphs)
