"""One problem's methods in brief, for the end of a run or a sweep."""

import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from bones.report.formats import printable
from bones.report.numbers import MEASURES, RANKED_BY, TIMES, significant
from bones.report.scores import counted_runs, method_table
from bones.report.sheets import PROXY_NOTE, label

_HEADINGS = {
    "l1": "l1",
    "l2": "l2",
    "kendall": "kendall",
    "inclusion_auc": "incl.\nAUC",
    "exclusion_auc": "excl.\nAUC",
    "p_l1": "p_l1",
    "p_l2": "p_l2",
    "train_seconds": "train\ns",
    "inference_seconds": "ms\neach",
    "inference_model_rows": "rows\neach",
}


def leaderboard(runs: pd.DataFrame) -> Group:
    """The runs of one problem, best method first. Times are those of the newest run's set-up alone."""
    methods, counted = method_table(runs), counted_runs(runs)
    setups = list(counted[::-1].drop_duplicates(["method", "seed"])["timed_on"].unique())
    if len(setups) > 1:
        times = method_table(counted[counted["timed_on"] == setups[0]]).filter(TIMES)
        methods = methods.drop(columns=times.columns).join(times)
    columns = [name for name in _HEADINGS if name in methods and methods[name].notna().any()]
    order = next((name for name in (*RANKED_BY, "inference_seconds") if name in columns), "method")
    several_seeds = (methods["seeds"] > 1).any()

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column("method", overflow="fold", min_width=19 if len(columns) < 9 else 13)
    for heading in [_HEADINGS[name] for name in columns] + ["seeds"] * int(several_seeds):
        table.add_column(heading, justify="right", no_wrap=True)
    descending = order in MEASURES and MEASURES[order].higher_is_better
    for method, row in methods.sort_values(order, ascending=not descending).iterrows():
        cells = ["-" if pd.isna(row[name]) else MEASURES[name].show(row[name]) for name in columns]
        table.add_row(Text(printable(label(method, row))), *cells, *[str(row["seeds"])] * int(several_seeds))

    title = Text(printable(f"{runs['problem'].iloc[0]} (problem {runs['problem_id'].iloc[0]})"), style="bold")
    notes = [Text(printable(note), style="dim") for note in _notes(runs, methods, setups)]
    return Group(title, *([table] if len(methods) else []), *notes)


def _notes(runs: pd.DataFrame, methods: pd.DataFrame, setups: list[str]) -> list[str]:
    notes = []
    if ((methods["estimand"] == "proxy") & (methods["family"] != "control")).any():
        notes.append(PROXY_NOTE)
    if "reference_l1" in methods and (error := methods["reference_l1"].max()) > 0:
        notes.append(f"The reference is sampled, with an L1 error of its own of {significant(error)}.")
    if len(setups) > 1:
        notes.append(f"Times are from {setups[0]}. bones report has those from {' and '.join(setups[1:])}.")
    skipped = runs.dropna(subset="skipped").drop_duplicates("method")
    return notes + [f"Skipped {run.method}: {run.skipped}" for run in skipped.itertuples()]
