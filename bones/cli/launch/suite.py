"""Loads a job's frozen problem from the suite, and ranks a sweep's methods on its tracks."""

from collections.abc import Mapping, Sequence
from typing import Any

from bones.cli.config.settings import flattened
from bones.cli.launch.outcomes import JobOutcome, LeftOutError
from bones.problem.plan import ProblemSpec
from bones.report.output.terminal import terminal
from bones.suite.entries import stored_entries
from bones.suite.frozen import FrozenProblem
from bones.suite.problems import frozen_spec
from bones.suite.sections import Standings
from bones.suite.tracks import Track, all_tracks, chosen_tracks
from bones.support.console import output_console, say
from bones.support.download import MissingDataError
from bones.support.errors import BonesError
from bones.tracking.store.store import Store
from bones.tracking.ui.summary import log_suite_summary

# Failed downloads by sweep and problem, so that the problem's other jobs do not wait for them again.
_missing_data: dict[tuple[str, str], str] = {}


def chosen_problem(config: Mapping[str, Any], dataset: str) -> tuple[Track, FrozenProblem]:
    """Returns the job's track and problem, or raises if the configuration would change the problem."""
    tracks = chosen_tracks(config["suite"], config.get("track"), dataset)
    if len(tracks) > 1:
        choices = " or ".join(f"track={each.name}" for each in tracks)
        raise BonesError(f"dataset={dataset} is in several tracks. Add {choices}.")
    tracks[0].problems[dataset].refuse_changes(flattened(config))
    return tracks[0], tracks[0].problems[dataset]


def spec_with_data(frozen: FrozenProblem, spec: ProblemSpec, sweep: str, track: Track) -> ProblemSpec:
    """Loads the problem's data, or raises `LeftOutError`."""
    key = sweep, frozen.name
    if key not in _missing_data:
        try:
            return frozen_spec(frozen.tensors, spec, track)
        except MissingDataError as error:
            _missing_data[key] = f"The problem {frozen.name} is left out: {error}"
    raise LeftOutError(_missing_data[key])


def summarise_suite(
    store: Store, outcomes: Sequence[JobOutcome], sweep: str, started: int, with_summary: bool
) -> None:
    """Ranks the methods of these jobs, using all of their runs in the store."""
    console = output_console()
    for track in all_tracks():
        if not (
            series := {
                each.series for each in outcomes if (each.suite, each.track) == (track.version, track.name)
            }
        ):
            continue
        runs = store.runs(None, f"tags.suite = '{track.version}'")
        runs = runs[runs["series"].isin(series) & runs["imported"].isna()]
        runs = runs[runs["problem_id"].isin([problem.id for problem in track.problems.values()])]
        standings = Standings(track, stored_entries(track, runs, store.artifacts.arrays))
        tables = standings.tables(is_brief=True)
        if len(runs) and not tables:
            budgets, seeds = (", ".join(map(str, each)) for each in (track.budgets, track.seeds))
            say(
                f"These runs give no suite score. {track.title} takes the seeds {seeds} and the budgets "
                f"{budgets}, written so, unless a budget pays for every coalition.",
                style="yellow",
            )
        for table in tables:
            console.print(terminal(table, console.width, compact=True))
        for entry in standings.entries if with_summary and tables else []:
            log_suite_summary(store, sweep, started, Standings(track, [entry]))
