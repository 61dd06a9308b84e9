"""The report's tables, as plain text that no format has touched yet."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from bones.report.decision import UNITS
from bones.report.numbers import ROWS, TIMES, count, measure, significant
from bones.report.scores import counted_runs
from bones.report.standing import Standing

_FEW_INSTANCES = 10
PROXY_NOTE = "* A proxy: it does not converge to this game's Shapley values."


class Cell(NamedTuple):
    text: str
    interval: str = ""


@dataclass(frozen=True)
class Sheet:
    """The first `labels` columns name a row. Those and the `wordy` ones hold words; the rest, numbers."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[Cell]] = ()
    notes: Sequence[str] = ()
    labels: int = 1
    wordy: Sequence[int] = field(default=())

    def holds_words(self, column: int) -> bool:
        return column < self.labels or column in self.wordy


def label(method: object, row: pd.Series) -> str:
    if row.get("family") == "control":
        return f"{method} (control)"
    return f"{method}{' *' if row['estimand'] == 'proxy' else ''}"


def _cell(row: pd.Series, name: str) -> Cell:
    if pd.isna(row.get(name)):
        return Cell("-")
    show, low, high = measure(name).show, row.get(f"{name}_low"), row.get(f"{name}_high")
    narrow = pd.isna(low) or show(low) == show(high)
    return Cell(show(row[name]), "" if narrow else f"[{show(low)}, {show(high)}]")


def _words(value: object) -> Cell:
    return Cell("" if pd.isna(value) else str(value))


def _proxy_note(methods: pd.DataFrame) -> list[str]:
    is_proxy = (methods["estimand"] == "proxy") & (methods.get("family") != "control")
    return [PROXY_NOTE] * bool(is_proxy.any())


def accuracy_sheet(standing: Standing) -> Sheet:
    methods = standing.methods
    if methods.empty:
        return Sheet("Accuracy", notes=["No run has finished."])
    rows = [
        [
            _words(row.get("rank")),
            Cell(label(method, row)),
            *(_cell(row, name) for name in standing.scores),
            Cell(str(row["seeds"])),
            _words(row.get("tied_with")),
        ]
        for method, row in methods.iterrows()
    ]
    headings = ["#", "method", *(measure(name).heading for name in standing.scores), "seeds", "tied with"]
    return Sheet("Accuracy", headings, rows, _accuracy_notes(standing), labels=2, wordy=[len(headings) - 1])


def _accuracy_notes(standing: Standing) -> list[str]:
    notes = ["Brackets are 95% intervals from a paired bootstrap over instances and seeds."]
    if standing.ranked_by:
        ranked_by = measure(standing.ranked_by).heading
        notes.append(
            f"Ranked by {ranked_by}. Tied methods cannot be told apart, or err less than the reference."
        )
    notes += _proxy_note(standing.methods)
    if error := standing.fact("reference_l1"):
        notes.append(f"The reference is sampled, with an L1 error of its own of {significant(error)}.")
    if int(standing.fact("instances") or _FEW_INSTANCES) < _FEW_INSTANCES:
        notes.append("With so few instances, intervals are too narrow and some ties are missed.")
    if standing.lost:
        notes.append(
            f"No intervals, so tied with all, for lack of stored arrays: {', '.join(standing.lost)}."
        )
    return notes


def cost_sheet(standing: Standing, setup: str) -> Sheet:
    names, methods = [*TIMES, *ROWS], standing.timed(setup)
    rows = [
        [Cell(label(method, row)), *(_cell(row, name) for name in names)]
        for method, row in methods.iterrows()
    ]
    notes = ["A run is timed once, so these intervals are over seeds alone."] * bool(
        (methods["seeds"] > 1).any()
    )
    if len(standing.times) > 1:
        notes.append("Times from another device, thread count or launcher are in a table of their own.")
    return Sheet(f"Cost on {setup}", ["method", *(measure(name).heading for name in names)], rows, notes)


def absentees(runs: pd.DataFrame) -> pd.DataFrame:
    """The skipped and failed runs that no later one has made good, with their `outcome` and `reason`."""
    counted = counted_runs(runs)
    succeeded = counted.groupby(["method", "seed"])["start_time"].max().to_dict()
    others = (
        runs.drop(counted.index).sort_values("start_time").drop_duplicates(["method", "seed"], keep="last")
    )
    others = others[
        [succeeded.get((run.method, run.seed), -1) < run.start_time for run in others.itertuples()]
    ]
    if not len(others):
        return pd.DataFrame(columns=["method", "outcome", "reason", "seeds"])
    outcomes = others["status"].replace({"FINISHED": "skipped", "RUNNING": "not finished"}).str.lower()
    others = others.assign(outcome=outcomes, reason=others["skipped"].fillna(others["error"]).fillna(""))
    seeds = others.groupby(["method", "outcome", "reason"])["seed"].agg(lambda each: " ".join(map(str, each)))
    return seeds.rename("seeds").reset_index()


def absentee_sheet(table: pd.DataFrame) -> Sheet:
    rows = [[_words(value) for value in row] for row in table.itertuples(index=False)]
    return Sheet("Skipped and failed runs", list(table.columns), rows, wordy=[1, 2])


def break_even_sheet(table: pd.DataFrame, setup: str) -> Sheet:
    def cells(row: pd.Series, unit: str) -> list[Cell]:
        explanations, each = row[f"{unit}_break_even"], row[f"{unit}_rival_each"]
        cost = f"{significant(1000 * each)} ms" if unit == "seconds" else f"{count(each)} rows"
        shown = "never" if math.isinf(explanations) else f"{explanations:,.0f}"
        return [Cell(shown), Cell(f"{row[f'{unit}_rival']}, {cost} each")]

    rows = [
        [Cell(label(method, row)), _cell(row, "l1"), *(cell for unit in UNITS for cell in cells(row, unit))]
        for method, row in table[table["note"].isna()].iterrows()
    ]
    notes = ["The explanations after which a neural method has cost less than the best sampler at equal L1."]
    for note, same in table.groupby("note"):
        notes.append(f"{', '.join(same.index)}: {note}.")
    headings = ["method", "l1", "in seconds", "against", "in model rows", "against"]
    return Sheet(f"Break-even on {setup}", headings, rows, notes, wordy=[3, 5])


def overall_sheet(table: pd.DataFrame, standings: Sequence[Standing]) -> Sheet:
    title = f"Mean P over {', '.join(sorted({each.fact('data') for each in standings}))}"
    if table.empty:
        return Sheet(
            title,
            notes=["No two methods ran on all of these problems. Choose fewer with --dataset or --sweep."],
        )
    names = [name for name in ("p_l1", "p_l2") if name in table]
    rows = [
        [Cell(label(method, row)), *(_cell(row, name) for name in names)] for method, row in table.iterrows()
    ]
    note = f"P among the methods that all {len(standings)} problems share. Each dataset counts once."
    return Sheet(title, ["method", *names], rows, [note, *_proxy_note(table)])
