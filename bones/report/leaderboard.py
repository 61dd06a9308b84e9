"""One problem's methods as a table for the terminal."""

from collections.abc import Callable

import pandas as pd
from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

from bones.report.scores import counted_runs, method_table


def _significant(value: float) -> str:
    """Three digits, or two with an exponent where that is shorter."""
    if value == 0 or value >= 100:
        return f"{value:.0f}"
    return f"{value:#.3g}" if value >= 0.001 else f"{value:.1e}"


def _count(value: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}" if value < 999.5 * size else f"{value / size:.0f}{suffix}"
    return f"{value:.3g}" if value < 999.5 else "1k"


_COLUMNS: dict[str, tuple[str, Callable[[float], str]]] = {
    "l1": ("l1", _significant),
    "l2": ("l2", _significant),
    "kendall": ("kendall", "{:.3f}".format),
    "inclusion_auc": ("incl.\nAUC", "{:.3f}".format),
    "exclusion_auc": ("excl.\nAUC", "{:.3f}".format),
    "p_l1": ("p_l1", "{:.2f}".format),
    "p_l2": ("p_l2", "{:.2f}".format),
    "train_seconds": ("train\ns", lambda seconds: f"{seconds:.1f}" if seconds else "0"),
    "inference_seconds": ("ms\neach", lambda seconds: _significant(1000 * seconds)),
    "inference_model_rows": ("rows\neach", _count),
}


def leaderboard(runs: pd.DataFrame) -> Group:
    """The runs of one problem, best method first, with notes on what would otherwise mislead."""
    methods = method_table(runs)
    columns = {
        name: style for name, style in _COLUMNS.items() if name in methods and methods[name].notna().any()
    }
    order = next(
        (name for name in ("l1", "l2", "exclusion_auc", "inference_seconds") if name in columns), "method"
    )
    several_seeds = (methods["seeds"] > 1).any()

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column("method", overflow="fold", min_width=19)
    for heading in [heading for heading, _ in columns.values()] + ["seeds"] * int(several_seeds):
        table.add_column(heading, justify="right", no_wrap=True)
    for method, row in methods.sort_values(order).iterrows():
        cells = ["-" if pd.isna(row[name]) else show(row[name]) for name, (_, show) in columns.items()]
        label = Text(f"{method}{' *' if row['estimand'] == 'proxy' else ''}")
        table.add_row(label, *cells, *[str(row["seeds"])] * int(several_seeds))

    title = Text(f"{runs['problem'].iloc[0]} (problem {runs['problem_id'].iloc[0]})", style="bold")
    notes = [Text(note, style="dim") for note in _notes(runs, methods)]
    return Group(title, *([table] if len(methods) else []), *notes)


def _notes(runs: pd.DataFrame, methods: pd.DataFrame) -> list[str]:
    notes = []
    if (methods["estimand"] == "proxy").any():
        notes.append("* A proxy: it does not converge to this game's Shapley values.")
    if "reference_l1" in methods and (error := methods["reference_l1"].max()) > 0:
        notes.append(f"The reference is sampled, with an L1 error of its own of {_significant(error)}.")
    setups = counted_runs(runs).drop_duplicates(["method", "seed"], keep="last")["timed_on"].unique()
    if len(setups) > 1:
        notes.append(f"Times are not comparable: they come from {' and from '.join(sorted(setups))}.")
    skipped = runs.dropna(subset="skipped").drop_duplicates("method")
    return notes + [f"Skipped {run.method}: {run.skipped}" for run in skipped.itertuples()]
