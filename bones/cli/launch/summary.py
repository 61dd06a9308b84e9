"""Prints the end of a run or a sweep: a leaderboard per problem, a link to the runs, and the failures."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from bones.cli.launch.outcomes import JobOutcome
from bones.support.console import output_console, say, warn
from bones.support.errors import BonesError, describe
from bones.tracking.store.location import is_server


def summarise(outcomes: Sequence[JobOutcome], sweep: str, started: int, with_summary: bool) -> None:
    """Prints each problem's leaderboard, or the suite's. `started` is the sweep's start in milliseconds."""
    by_experiment = defaultdict(list)
    for outcome in outcomes:
        if outcome.experiment and (outcome.problem_id or outcome.suite):  # The suite scores a failure too.
            by_experiment[outcome.experiment].append(outcome)
    for experiment, own in by_experiment.items():
        try:
            _summarise_experiment(experiment, own, sweep, started, with_summary)
        except Exception as error:  # This must not hide the jobs' results and failures.
            warn(f"the sweep could not be summarised: {describe(error)}")
    for reason in dict.fromkeys(outcome.left_out for outcome in outcomes if outcome.left_out):
        say(reason, style="yellow")


def _summarise_experiment(
    experiment: str, outcomes: list[JobOutcome], sweep: str, started: int, with_summary: bool
) -> None:
    import pandas as pd

    from bones.cli.launch.suite import summarise_suite
    from bones.report.output.terminal import terminal
    from bones.report.tables.leaderboard import leaderboards
    from bones.tracking.store.store import Store
    from bones.tracking.ui.summary import log_summary
    from bones.tracking.ui.views import link_to_runs

    store, console = Store(experiment), output_console()
    store.close_dead_runs()
    is_of_suite = {outcome.problem_id: bool(outcome.suite) for outcome in outcomes if outcome.problem_id}
    stored = {problem_id: store.refresh_scores(problem_id) for problem_id in is_of_suite}
    tables = [runs for problem_id, runs in stored.items() if len(runs) and not is_of_suite[problem_id]]
    console.print()
    for table in leaderboards(tables, store.artifacts.arrays):
        console.print(terminal(table, console.width, compact=True))
    if with_summary and tables:
        log_summary(store, sweep, started, pd.concat(tables, ignore_index=True))
    summarise_suite(store, outcomes, sweep, started, with_summary)
    link = link_to_runs(store, sweep, resumed=any(outcome.resume for outcome in outcomes))
    print(f"These runs in MLflow{'' if is_server(store.uri) else ', once bones ui is running'}: {link}")
    print("Intervals, plots and tables for a paper: bones report")


def close_killed_workers_runs(experiment: str) -> None:
    """Closes the runs of the workers that an interrupted launcher killed."""
    from bones.tracking.store.store import Store

    with suppress(BonesError):
        if store := Store.existing(experiment):
            store.close_dead_runs()


def print_failures(outcomes: Sequence[JobOutcome]) -> None:
    """Lists the failed jobs, with each distinct error once."""
    jobs_by_error = defaultdict(list)
    for outcome in outcomes:
        if outcome.error:
            jobs_by_error[outcome.error].append(f"[{outcome.number + 1}] {outcome.overrides}")
    if jobs_by_error:
        say(f"\n{sum(map(len, jobs_by_error.values()))} of {len(outcomes)} jobs failed:", style="bold red")
    for error, jobs in jobs_by_error.items():
        say("\n".join(jobs))
        say(f"  {error}", style="red")
