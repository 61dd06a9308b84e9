"""A table as plain text, independent of any format, and the parts that several tables share."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bones.report.metric_info import MetricInfo, MetricInfos, column_info
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, reference_note, shown_score

METHOD_MEANING = "a budget counts coalitions, and 8d is 8 per player"


class Highlight(NamedTuple):
    """Words and their number, on a background whose `colour` is written as #rrggbb."""

    text: str
    number: str
    colour: str


class Cell(NamedTuple):
    """A word, or a number with its 95% interval. A `shade` from 1 (good) to 5 (poor) colours it.

    A format that has colours shows the cell's `parts`, if it has any, instead of its text.
    """

    text: str
    interval: str = ""
    shade: int = 0
    parts: tuple[Highlight, ...] = ()


@dataclass(frozen=True)
class TextTable:
    """A table with the sentences (`answers`) that go before it and the `notes` that follow it.

    The first `name_columns` identify a row. These and the `text_columns` hold words, and the others numbers.
    `meanings` explain the columns, and `links` name the section of the page that each heading links to.
    Both are empty or have one text per column.
    """

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    notes: Sequence[str] = ()
    name_columns: int = 1
    text_columns: Sequence[int] = ()
    meanings: Sequence[str] = ()
    answers: Sequence[str] = ()
    links: Sequence[str] = ()

    @property
    def is_prose(self) -> bool:
        """Whether it shows shaded text, which does not fit a grid or a terminal."""
        return any(cell.parts for row in self.rows for cell in row)

    def is_text_column(self, column: int) -> bool:
        return column < self.name_columns or column in self.text_columns

    def all_notes(self) -> list[str]:
        """Returns the notes after one that explains the columns, for formats with no room in a heading."""
        by_meaning = defaultdict(list)
        for heading, meaning in zip(self.headings, self.meanings, strict=False):
            by_meaning[meaning].append(heading)
        keys = [f"{', '.join(dict.fromkeys(same))}: {text}." for text, same in by_meaning.items() if text]
        return [" ".join(keys), *self.notes] if keys and self.rows else list(self.notes)


def marked_name(method: object, row: pd.Series) -> str:
    """Returns a method's name, with a star if it is a proxy and a mark if it is the control."""
    if row.get("family") == "control":
        return f"{method} (control)"
    return f"{method}{' *' if row['estimand'] == 'proxy' else ''}"


def method_rows(methods: pd.DataFrame, columns: Sequence[str], metrics: MetricInfos) -> list[list[Cell]]:
    """Returns each method's name and numbers. An interval is left out if its ends print the same."""
    infos = {name: column_info(name, metrics) for name in columns}
    return [
        [Cell(marked_name(method, row)), *(_score_cell(row, name, infos[name]) for name in columns)]
        for method, row in zip(methods.index, methods.to_dict("records"), strict=True)
    ]


def _score_cell(row: pd.Series, name: str, info: MetricInfo) -> Cell:
    low, high = (info.show(row.get(f"{name}_{end}", math.nan)) for end in ("low", "high"))
    return Cell(shown_score(row, name, info), "" if low == high else f"[{low}, {high}]")


def scores_table(
    title: str, methods: pd.DataFrame, columns: Sequence[str], metrics: MetricInfos, notes: Sequence[str]
) -> TextTable:
    """Returns a table of the methods' numbers in those columns, each with its heading and its meaning."""
    infos = [column_info(name, metrics) for name in columns]
    headings = ["method", *(each.heading for each in infos)]
    meanings = ["", *(each.meaning for each in infos)]
    return TextTable(title, headings, method_rows(methods, columns, metrics), notes, meanings=meanings)


def caveats(methods: pd.DataFrame, refine: str = REFINE_ON_COMMAND_LINE) -> list[str]:
    """Returns the notes that any table of these methods needs. `refine` is passed to `reference_note`."""
    notes = []
    if ((methods["estimand"] == "proxy") & (methods["family"] != "control")).any():
        notes.append("* A proxy: it does not converge to this game's Shapley values.")
    if note := reference_note(methods, refine):
        notes.append(note)
    if "background_l1" in methods and (distance := methods["background_l1"].max()) > 0:
        notes.append(
            f"With all training rows as the background, the true values move by an L1 of about "
            f"{distance:.2g}. Errors well below that matter little in practice."
        )
    if "distribution_l1" in methods and (distance := methods["distribution_l1"].max()) > 0:
        notes.append(
            f"The distribution was fitted to a sample, which moves the values by an L1 of {distance:.2g}."
        )
    for method, count in methods.get("instances_at_cap", {}).items():
        if count > 0:
            notes.append(f"{method} hit its cap before its tolerance on {round(count, 1):g} instance(s).")
    return notes
