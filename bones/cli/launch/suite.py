"""Loads a job's frozen problem from the suite, and ranks a sweep's methods on the suite."""

from collections.abc import Mapping, Sequence
from typing import Any

from bones.cli.config.settings import flattened
from bones.cli.launch.outcomes import JobOutcome, LeftOutError
from bones.problem.plan import ProblemSpec
from bones.report.output.terminal import terminal
from bones.suite.definition import FrozenProblem, load_suite
from bones.suite.entries import stored_entries
from bones.suite.leaderboard import problems_table, ranking_table
from bones.suite.problems import frozen_spec
from bones.suite.ranking import rankings
from bones.support.console import output_console, say
from bones.support.download import MissingDataError
from bones.tracking.store.store import Store
from bones.tracking.ui.summary import log_suite_summary

# Failed downloads by sweep and problem, so that the problem's other jobs do not wait for them again.
_missing_data: dict[tuple[str, str], str] = {}


def chosen_problem(config: Mapping[str, Any], dataset: str) -> FrozenProblem:
    """Returns the suite's problem on that dataset, or raises if the configuration would change it."""
    frozen = load_suite(config["suite"]).problem(dataset)
    frozen.refuse_changes(flattened(config))
    return frozen


def spec_with_data(frozen: FrozenProblem, spec: ProblemSpec, sweep: str) -> ProblemSpec:
    """Loads the problem's data, or raises `LeftOutError`."""
    key = sweep, frozen.name
    if key not in _missing_data:
        try:
            return frozen_spec(frozen.tensors, spec)
        except MissingDataError as error:
            _missing_data[key] = f"The problem {frozen.name} is left out: {error}"
    raise LeftOutError(_missing_data[key])


def summarise_suite(
    store: Store, outcomes: Sequence[JobOutcome], sweep: str, started: int, with_summary: bool
) -> None:
    """Ranks the methods of these jobs, using all of their runs in the store."""
    console = output_console()
    for version in sorted({outcome.suite for outcome in outcomes if outcome.suite}):
        suite, runs = load_suite(version), store.runs(None, f"tags.suite = '{version}'")
        runs = runs[runs["series"].isin([outcome.series for outcome in outcomes]) & runs["imported"].isna()]
        found = rankings(suite, stored_entries(suite, runs, store.artifacts.arrays))
        if len(runs) and not found:
            budgets, seeds = (", ".join(map(str, each)) for each in (suite.budgets, suite.seeds))
            say(
                f"These runs give no suite score. It takes the seeds {seeds} and the budgets {budgets}, "
                "written so, unless a budget pays for every coalition.",
                style="yellow",
            )
        for ranking in found:
            own = [row for row in ranking.rows if row.entry.origin == "local"]
            for table in [*(problems_table(suite, row) for row in own), ranking_table(ranking)]:
                console.print(terminal(table, console.width, compact=True))
            for row in own if with_summary else []:
                log_suite_summary(store, sweep, started, ranking, row)
