"""The flags that select stored runs, for `bones report` and `bones export`."""

import argparse
from typing import TYPE_CHECKING

from bones.support.errors import BonesError, suggest

if TYPE_CHECKING:
    import pandas as pd


def add_selection(parser: argparse.ArgumentParser) -> None:
    """Adds the flags that `chosen_runs` reads."""
    add = parser.add_argument_group("which runs (default: the whole experiment)").add_argument
    add("--sweep", nargs="+", action="extend", metavar="NAME", help="sweeps' names, or: last")
    add("--dataset", nargs="+", action="extend", metavar="NAME")


def chosen_runs(runs: "pd.DataFrame", options: argparse.Namespace) -> "pd.DataFrame":
    """Returns the runs that the flags select."""
    last = runs.loc[runs["start_time"].idxmax(), "sweep"]
    sweeps = [last if name == "last" else name for name in options.sweep or []]
    for column, wanted in (("sweep", sweeps), ("dataset", options.dataset or [])):
        names = runs[["dataset", "data"] if column == "dataset" else [column]]
        known = names.stack().dropna().unique().tolist()
        for name in wanted:
            if name not in known:
                raise BonesError(f"No chosen run has the {column} {name}. {suggest(name, known[:20])}")
        runs = runs[names.isin(wanted).any(axis=1)] if wanted else runs
    return runs
