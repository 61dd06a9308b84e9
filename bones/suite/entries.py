"""One method's results on the suite, read from the package's baselines or from a store's runs."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import TypeAdapter

from bones.report.statistics.comparable import ReadArrays, is_superseded
from bones.suite.definition import FrozenProblem, Suite, suite_folder

_COSTS = ("inference_model_rows", "inference_seconds", "train_model_rows", "train_seconds")
_DIGITS = 7


@dataclass(frozen=True)
class SuiteRun:
    """One run on one problem, with its L1 error for each instance and its costs.

    A run that was skipped or failed has no `l1`, and `no_answer` gives the reason. If the method uses no
    budget, `budget` is None and the run counts at every budget.
    """

    problem: str
    budget: str | None
    seed: int
    l1: tuple[float, ...] | None = None
    no_answer: str | None = None
    inference_model_rows: float = 0
    inference_seconds: float = 0
    train_model_rows: float = 0
    train_seconds: float = 0


@dataclass(frozen=True)
class Entry:
    """One method's runs. `name` is its label without the budget, and `versions` lists the libraries used.

    An imported entry records the `store` that created it, since two authors may use the same name.
    """

    suite: int
    name: str
    method_version: str
    versions: str
    timed_on: str
    runs: tuple[SuiteRun, ...]
    origin: Literal["shipped", "local", "imported"] = "shipped"
    store: str = ""

    def to_json(self) -> str:
        """Formats the entry as a baseline's file, with one line for each run."""
        about = {key: value for key, value in vars(self).items() if key not in ("runs", "origin", "store")}
        runs = ",\n".join(f"  {json.dumps(asdict(run))}" for run in self.runs)
        return f'{json.dumps(about)[:-1]}, "runs": [\n{runs}\n]}}\n'

    def without_reasons(self) -> "Entry":
        """Removes the reasons for skips and failures, which may quote a path or a row."""
        runs = (
            replace(run, no_answer=run.no_answer and run.no_answer.partition(":")[0]) for run in self.runs
        )
        return replace(self, runs=tuple(runs))


def read_entry(text: str) -> Entry:
    """Parses the text that `Entry.to_json` wrote."""
    return TypeAdapter(Entry).validate_json(text)


@cache
def shipped_entries(version: int) -> tuple[Entry, ...]:
    """Returns the baselines of that version of the suite."""
    files = sorted((suite_folder(version) / "baselines").glob("*.json"))
    return tuple(read_entry(file.read_text(encoding="utf-8")) for file in files)


def answered(
    run: SuiteRun, problem: FrozenProblem, values: NDArray[np.float64], metrics: Mapping[str, float]
) -> SuiteRun:
    """Returns the run with the costs from `metrics` and the errors of `values` [n, d].

    The errors are computed against the shipped reference, so no setting or metric can affect them.
    """
    if values.shape != problem.reference.shape or not np.isfinite(values).all():
        return replace(run, no_answer="failed: its values are not finite numbers in the reference's shape")
    l1 = tuple(map(_rounded, np.abs(values - problem.reference).sum(1)))
    costs: dict[str, Any] = {name: _rounded(metrics.get(name, math.nan)) for name in _COSTS}
    return replace(run, l1=l1, **costs)


def stored_entries(suite: Suite, runs: pd.DataFrame, read: ReadArrays) -> list[Entry]:
    """Returns an entry for each method in `runs`. Runs from different stores are never mixed."""
    is_of_suite = runs["problem_id"].isin([problem.id for problem in suite.problems.values()])
    is_counted = is_of_suite & runs["seed"].isin(list(map(str, suite.seeds))) & (runs["status"] != "RUNNING")
    runs = runs[is_counted].sort_values("start_time", kind="stable")
    methods = runs.groupby(["series", runs["imported_from"].fillna("")])
    return [entry for _, own in methods if (entry := _stored_entry(suite, own, read)).runs]


def in_order(suite: Suite, runs: Iterable[SuiteRun]) -> tuple[SuiteRun, ...]:
    """Sorts runs by problem, budget and seed, in the suite's order."""
    problems, budgets = list(suite.problems), [None, *suite.budgets]

    def position(run: SuiteRun) -> tuple[int, int, int]:
        return problems.index(run.problem), budgets.index(run.budget), run.seed

    return tuple(sorted(runs, key=position))


def _stored_entry(suite: Suite, runs: pd.DataFrame, read: ReadArrays) -> Entry:
    """Builds the entry for the version that ran last. A failed run counts only if no such run finished."""
    problems, newest = {problem.id: problem for problem in suite.problems.values()}, runs.iloc[-1]
    runs = runs[~is_superseded(runs)].sort_values(
        "status", key=lambda status: status == "FINISHED", kind="stable"
    )
    latest = runs.drop_duplicates(["problem_id", "method", "seed"], keep="last")
    found = (_stored_run(problems[run["problem_id"]], run, read) for _, run in latest.iterrows())
    return Entry(
        suite.version,
        name=newest["series"],
        method_version=newest["method_version"],
        versions=newest["library_versions"],
        timed_on=" and ".join(latest["timed_on"].unique()),
        runs=in_order(suite, (run for run in found if run and run.budget in (None, *suite.budgets))),
        origin="imported" if pd.notna(newest["imported"]) else "local",
        store=newest["imported_from"] if pd.notna(newest["imported"]) else "",
    )


def _stored_run(problem: FrozenProblem, run: pd.Series, read: ReadArrays) -> SuiteRun | None:
    """Converts a stored run, or returns None if its attributions are lost."""
    budget = run["method_budget"] if pd.notna(run["method_budget"]) else None
    unanswered = SuiteRun(problem.name, budget, int(run["seed"]))
    if run["status"] != "FINISHED":
        cause = run["error"] if pd.notna(run["error"]) else "its process was killed"
        return replace(unanswered, no_answer=f"failed: {cause}")
    if pd.notna(run["skipped"]):
        return replace(unanswered, no_answer=f"skipped: {run['skipped']}")
    values = read(run["run_id"], ("values",)).get("values")
    return None if values is None else answered(unanswered, problem, values, run.to_dict())


def _rounded(number: float) -> float:
    return float(f"{number:.{_DIGITS}g}")
