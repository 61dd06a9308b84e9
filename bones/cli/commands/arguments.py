"""The arguments that commands share: the experiment, and the flags that select its runs."""

import argparse
import os
from typing import TYPE_CHECKING

from bones.support.errors import BonesError, suggest

if TYPE_CHECKING:
    import pandas as pd


def command_parser(command: str, description: str) -> argparse.ArgumentParser:
    """Returns the argument parser for a command that works on one experiment's stored runs."""
    parser = argparse.ArgumentParser(f"bones {command}", description=description)
    default = os.environ.get("MLFLOW_EXPERIMENT_NAME") or "bones"
    parser.add_argument("--experiment", default=default, metavar="NAME", help="default: %(default)s")
    return parser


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
