"""The report's tables, as plain text that no format has touched yet."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from bones.report.metric_info import ROWS, TIMES, MetricInfo, MetricInfos, column_info, with_medians
from bones.report.numbers import abbreviated
from bones.report.sentences.answers import answers
from bones.report.statistics.bounds import REFINE_ON_COMMAND_LINE, reference_note, shown_score
from bones.report.statistics.decision import UNITS, candidates, explanations_in_words, notes_on_exact
from bones.report.statistics.results import ProblemResults
from bones.report.words import as_ranges, listed, milliseconds

METHOD = "a budget counts coalitions, and 8d is 8 per player"


class Highlight(NamedTuple):
    """Words and their number, on a background whose `colour` is written as #rrggbb."""

    text: str
    number: str
    colour: str


class Cell(NamedTuple):
    """A word or a number, and the number's 95% interval. A `shade` from 1 (good) to 5 (poor) colours it.

    A format that has colours shows the cell's `parts`, if it has any, in place of its text.
    """

    text: str
    interval: str = ""
    shade: int = 0
    parts: tuple[Highlight, ...] = ()


@dataclass(frozen=True)
class TextTable:
    """The first `name_columns` name a row. Those and the `text_columns` hold words, and the rest numbers.

    `answers` are sentences that go before the table. `meanings` say what each column means, and `links`
    name the section of the page that each heading leads to. Both are empty, or have a text for each column.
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
        """Whether it shows shaded words, which no grid or terminal has room for."""
        return any(cell.parts for row in self.rows for cell in row)

    def is_text_column(self, column: int) -> bool:
        return column < self.name_columns or column in self.text_columns

    def all_notes(self) -> list[str]:
        """For a format with no room under the headings: one note that explains the columns, then the rest."""
        by_meaning = defaultdict(list)
        for heading, meaning in zip(self.headings, self.meanings, strict=False):
            by_meaning[meaning].append(heading)
        keys = [f"{', '.join(dict.fromkeys(same))}: {text}." for text, same in by_meaning.items() if text]
        return [" ".join(keys), *self.notes] if keys and self.rows else list(self.notes)


def marked_name(method: object, row: pd.Series) -> str:
    """A method's name, with a star if it is a proxy and a word if it is the control."""
    if row.get("family") == "control":
        return f"{method} (control)"
    return f"{method}{' *' if row['estimand'] == 'proxy' else ''}"


def _scores(row: pd.Series, columns: Sequence[str], measures: MetricInfos) -> list[Cell]:
    """A method's numbers in those columns, each with its interval if that shows in its digits."""
    cells = []
    for name in columns:
        measure, low, high = column_info(name, measures), row.get(f"{name}_low"), row.get(f"{name}_high")
        show = measure.show
        interval = "" if pd.isna(low) or show(low) == show(high) else f"[{show(low)}, {show(high)}]"
        cells.append(Cell(shown_score(row, name, measure), interval))
    return cells


def method_rows(rows: pd.DataFrame, columns: Sequence[str], measures: MetricInfos) -> list[list[Cell]]:
    """Each method's name, and its numbers in those columns."""
    records = zip(rows.index, rows.to_dict("records"), strict=True)
    return [[Cell(marked_name(name, row)), *_scores(row, columns, measures)] for name, row in records]


def _words(value: object) -> Cell:
    return Cell("" if pd.isna(value) else str(value))


def caveats(methods: pd.DataFrame, refine: str = REFINE_ON_COMMAND_LINE) -> list[str]:
    """Notes for any table of these methods, on what its numbers leave unsaid. See `reference_note`."""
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
    for method, count in methods.get("instances_at_cap", {}).items():
        if count > 0:
            notes.append(f"{method} did not show its tolerance on {round(count, 1):g} instance(s).")
    return notes


def accuracy_table(results: ProblemResults) -> TextTable:
    """The leaderboard: ranks, scores with their intervals, and ties."""
    methods, measures = results.methods, results.measures
    if methods.empty:
        return TextTable("Accuracy", notes=["No run has finished.", *results.notes])
    # Errors have no upper bound, so one instance can make their mean.
    errors = [name for name, measure in measures.items() if measure.is_error]
    columns = with_medians(results.scores, errors, methods)
    rows = [
        [_words(row.get("rank")), name, Cell(_ties_in_words(results, method)), *scores, _words(row["seeds"])]
        for (name, *scores), (method, row) in zip(
            method_rows(methods, columns, measures), methods.iterrows(), strict=True
        )
    ]
    headings = [
        "#",
        "method",
        "tied with",
        *(column_info(name, measures).heading for name in columns),
        "seeds",
    ]
    tie = f"no significant difference in {measures[results.ranked_by].heading}" if results.ranked_by else ""
    meanings = [
        "",
        _method_meaning(methods),
        tie,
        *(column_info(each, measures).meaning for each in [*columns, "seeds"]),
    ]
    return TextTable("Accuracy", headings, rows, _accuracy_notes(results), 2, [2], meanings, answers(results))


def _method_meaning(methods: pd.DataFrame) -> str:
    return METHOD if methods["budget"].notna().any() else ""


def _ties_in_words(results: ProblemResults, method: str) -> str:
    """A single method is named, and several go by their ranks."""
    if results.ties is None or method not in results.ties.exact.index:
        return ""
    untested = results.ties.untested_with(method)
    tied = [other for other in results.ties.tied_with(method) if other not in untested]
    if not tied:
        return "not tested" if untested and len(untested) == len(results.ties.exact) - 1 else "none"
    ranks = sorted(set(results.methods.loc[tied, "rank"]))
    ranges = listed(as_ranges(ranks, " to ", shortest=3))
    return tied[0] if len(tied) == 1 else f"{'ranks' if len(ranks) > 1 else 'rank'} {ranges}"


def _accuracy_notes(results: ProblemResults) -> list[str]:
    notes = ["Brackets are 95% intervals over instances and seeds."]
    if results.ranked_by:
        measure = results.measures[results.ranked_by]
        notes.append(
            f"Ranked by {measure.heading} ({measure.direction} is better). Ties come from paired tests "
            "at the 5% level, corrected for the number of pairs."
        )
    return notes + caveats(results.methods) + results.notes


def cost_table(results: ProblemResults, setup: str) -> TextTable:
    """The times on one set-up, and the model rows."""
    names, methods = [*TIMES, *ROWS], candidates(results, setup)
    notes = notes_on_exact(results, setup)
    if (methods["seeds"] > 1).any():
        notes.append("A run is timed once, so these intervals are over seeds alone.")
    if len(results.times) > 1:
        notes.append("Times from another device, thread count or launcher are in a table of their own.")
    headings = ["method", *(column_info(name, {}).heading for name in names)]
    meanings = ["", *(column_info(name, {}).meaning for name in names)]
    return TextTable(f"Cost on {setup}", headings, method_rows(methods, names, {}), notes, meanings=meanings)


def skipped_and_failed_table(table: pd.DataFrame) -> TextTable:
    rows = [[_words(value) for value in row] for row in table.itertuples(index=False)]
    return TextTable("Skipped and failed runs", list(table.columns), rows, text_columns=[1, 2])


def break_even_table(table: pd.DataFrame, setup: str, notes_on_rivals: Sequence[str] = ()) -> TextTable:
    """What `break_even` found, in words."""

    def cells(row: pd.Series, unit: str) -> list[Cell]:
        if pd.isna(each := row[f"{unit}_rival_each"]):
            return [Cell("-"), Cell("")]
        cost = milliseconds(each) if unit == "seconds" else f"{abbreviated(each)} rows"
        return [Cell(explanations_in_words(row, unit)), Cell(f"{row[f'{unit}_rival']}, {cost} each")]

    with_rival = table.dropna(subset="seconds_rival")
    rows = method_rows(with_rival, ["l1"], {"l1": MetricInfo("l1")})
    for start, (_, row) in zip(rows, with_rival.iterrows(), strict=True):
        start += [cell for unit in UNITS for cell in cells(row, unit)]
    notes = [
        "The explanations after which a neural method has cost less than any rival with no more L1 error."
    ]
    for note, same in table.groupby("note"):
        notes.append(f"{', '.join(same.index)}: {note}.")
    notes += notes_on_rivals if rows else []
    headings = ["method", "l1", "in seconds", "against", "in model rows", "against"]
    meanings = ["", "its error", "explanations until it has taken less time", "fastest at no more error"]
    meanings += ["explanations until it has used fewer model rows", "fewest rows at no more error"]
    return TextTable(f"Break-even on {setup}", headings, rows, notes, text_columns=[3, 5], meanings=meanings)


def overall_table(table: pd.DataFrame, problems: Sequence[ProblemResults]) -> TextTable:
    """What `mean_p` found for these problems."""
    title = f"Mean P over {', '.join(sorted({each.shared_value('data') for each in problems}))}"
    notes = [f"P among the methods that all {len(problems)} problems share. Each dataset counts once."]
    if table.empty:
        notes = ["No two methods ran on all of these problems, as mean P needs. The overview ranks them."]
    versions = pd.concat([each.methods["method_version"] for each in problems]).groupby(level=0).nunique()
    if len(mixed := versions.index[versions > 1]):
        notes.append(f"Left out, as the problems have different versions of their code: {', '.join(mixed)}.")
    if table.empty:
        return TextTable(title, notes=notes)
    names = [name for name in table if f"{name}_low" in table]
    meanings = ["", *(column_info(name, problems[0].measures).meaning for name in names)]
    rows = method_rows(table, names, {})
    return TextTable(title, ["method", *names], rows, notes + caveats(table), meanings=meanings)
