"""One method's results on the suite, as the package ships them and as a store's runs give them."""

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

from bones.report.statistics.comparable import ReadArrays
from bones.suite.definition import FrozenProblem, Suite, suite_folder

_COSTS = ("inference_model_rows", "inference_seconds", "train_model_rows", "train_seconds")
_DIGITS = 7


@dataclass(frozen=True)
class SuiteRun:
    """`l1` is by instance. A run that was skipped or failed has none, and `no_answer` says why.

    A method that takes no budget has `budget=None`, and its run then stands for every budget.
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
    """`name` is the method's label less its budget, and `versions` names the libraries that it ran on.

    An imported entry names the `store` that made it, since two authors may give their methods one name.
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
        """As a shipped baseline's file, with a line for each run."""
        about = {key: value for key, value in vars(self).items() if key not in ("runs", "origin", "store")}
        runs = ",\n".join(f"  {json.dumps(asdict(run))}" for run in self.runs)
        return f'{json.dumps(about)[:-1]}, "runs": [\n{runs}\n]}}\n'

    def without_reasons(self) -> "Entry":
        """Fit to publish: a reason for a skip or a failure may quote a path or a row."""
        runs = (
            replace(run, no_answer=run.no_answer and run.no_answer.partition(":")[0]) for run in self.runs
        )
        return replace(self, runs=tuple(runs))


def read_entry(text: str) -> Entry:
    """What `Entry.to_json` wrote."""
    return TypeAdapter(Entry).validate_json(text)


@cache
def shipped_entries(version: int) -> tuple[Entry, ...]:
    """The baselines of that version of the suite."""
    files = sorted((suite_folder(version) / "baselines").glob("*.json"))
    return tuple(read_entry(file.read_text(encoding="utf-8")) for file in files)


def answered(
    run: SuiteRun, problem: FrozenProblem, values: NDArray[np.float64], metrics: Mapping[str, float]
) -> SuiteRun:
    """The run with the costs among its `metrics`, and the errors of its `values` [n, d].

    They are taken against the shipped reference, so that no setting or metric has a say in them.
    """
    if values.shape != problem.reference.shape or not np.isfinite(values).all():
        return replace(run, no_answer="failed: its values are not finite numbers in the reference's shape")
    l1 = tuple(map(_rounded, np.abs(values - problem.reference).sum(1)))
    costs: dict[str, Any] = {name: _rounded(metrics.get(name, math.nan)) for name in _COSTS}
    return replace(run, l1=l1, **costs)


def stored_entries(suite: Suite, runs: pd.DataFrame, read: ReadArrays) -> list[Entry]:
    """An entry for each method among a store's `runs`. Runs that two stores made are never mixed."""
    is_of_suite = runs["problem_id"].isin([problem.id for problem in suite.problems.values()])
    is_counted = is_of_suite & runs["seed"].isin(list(map(str, suite.seeds))) & (runs["status"] != "RUNNING")
    runs = runs[is_counted].sort_values("start_time", kind="stable")
    methods = runs.groupby(["series", runs["imported_from"].fillna("")])
    return [entry for _, own in methods if (entry := _stored_entry(suite, own, read)).runs]


def in_order(suite: Suite, runs: Iterable[SuiteRun]) -> tuple[SuiteRun, ...]:
    """By problem, budget and seed, as the suite lists them."""
    problems, budgets = list(suite.problems), [None, *suite.budgets]

    def place(run: SuiteRun) -> tuple[int, int, int]:
        return problems.index(run.problem), budgets.index(run.budget), run.seed

    return tuple(sorted(runs, key=place))


def _stored_entry(suite: Suite, runs: pd.DataFrame, read: ReadArrays) -> Entry:
    """Of the version of the method's code that ran last. A failure counts only where no run finished."""
    problems, newest = {problem.id: problem for problem in suite.problems.values()}, runs.iloc[-1]
    runs = runs[runs["method_version"] == newest["method_version"]]
    runs = runs.sort_values("status", key=lambda status: status == "FINISHED", kind="stable")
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
    """None if its values are lost, since then nothing is known of it."""
    budget = run["method"].removeprefix(run["series"]).removeprefix(" budget=") or None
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
