"""One problem's methods in brief, for the end of a run or a sweep."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bones.report.metric_info import TIMES, column_info, measured, ranking_metric, with_medians
from bones.report.statistics.bounds import with_ranks
from bones.report.statistics.comparable import ComparableRuns, ReadArrays
from bones.report.statistics.scores import counted_runs, distances, method_table, ran_exact, reference_seconds
from bones.report.tables.nmse_table import nmse_by_dataset, nmse_table
from bones.report.tables.text_tables import Cell, TextTable, caveats, method_rows
from bones.report.words import milliseconds


def leaderboards(problems: Sequence[pd.DataFrame], read: ReadArrays) -> Iterator[TextTable]:
    """One for the runs of each problem, and then their nmse side by side if several have it."""
    yield from (leaderboard(stored, read) for stored in problems)
    compared = [ComparableRuns(stored, read) for stored in problems if "nmse" in stored]
    scored = ((each.runs, method_table(each.with_medians(), each.measures)) for each in compared)
    if len(found := nmse_by_dataset(scored)):
        yield nmse_table(found)


def leaderboard(stored: pd.DataFrame, read: ReadArrays) -> TextTable:
    """The runs of one problem, best method first. Times are those of the newest run's set-up alone."""
    comparable = ComparableRuns(stored, read)
    runs, measures = comparable.with_medians(), comparable.measures
    methods, counted = method_table(runs, measures), counted_runs(runs)
    notes = caveats(methods) + comparable.notes
    setups = list(counted[::-1].drop_duplicates(["method", "seed"])["timed_on"].unique())
    if len(setups) > 1:
        times = method_table(counted[counted["timed_on"] == setups[0]], measures).filter(TIMES)
        methods = methods.drop(columns=times.columns).join(times)
        notes.append(f"Times are from {setups[0]}. bones report has those from {' and '.join(setups[1:])}.")
    if setups and not ran_exact(methods) and (seconds := reference_seconds(runs, setups[0])):
        notes.append(f"Exact values took {milliseconds(seconds)} each, as the reference.")
    skipped = runs.dropna(subset="skipped").drop_duplicates("method", keep="last")
    notes += [f"Skipped {run.method}: {run.skipped}" for run in skipped.itertuples()]

    p_scores = [f"p_{name}" for name in distances(measures)]
    columns = measured([*measures, *p_scores, *TIMES, "inference_model_rows"], methods)
    if (order := ranking_metric(measures, methods) or "inference_seconds") in columns:
        methods = with_ranks(methods, order, column_info(order, measures))
    columns = with_medians(columns, [order], methods)
    described = [column_info(name, measures) for name in columns]
    headings = ["method", *(each.short_heading or each.heading for each in described)]
    rows = method_rows(methods, columns, measures)
    if (methods["seeds"] > 1).any():
        headings.append("seeds")
        rows = [[*row, Cell(str(seeds))] for row, seeds in zip(rows, methods["seeds"], strict=True)]
    title = f"{runs['problem'].iloc[0]} (problem {runs['problem_id'].iloc[0]})"
    return TextTable(title, headings, rows, notes)
