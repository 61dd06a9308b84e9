"""Decides whether stored runs, or results saved on disk, make it unnecessary to run a job."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from bones.report.statistics.comparable import is_superseded, rescoring_metric
from bones.support.console import say
from bones.support.versions import is_built_in, is_of_user_source
from bones.tracking.migrate import UNKNOWN_VERSION
from bones.tracking.store.run import RunRecord
from bones.tracking.store.store import Store, tag_filter
from bones.tracking.store.table import runs_table, stored_metric_infos, timed_on


def is_finished(store: Store, record: RunRecord, resume: bool) -> bool:
    """Returns whether the leaderboard already counts a run of the job that `record` describes.

    With `resume`, the run may come from any command. Otherwise it must be from the job's sweep and hardware.
    A run does not count if another version of its code ran later, even if that edit has since been undone.
    """
    tags = record.tags
    conditions = [f"params.seed = '{record.params['seed']}'", *tag_filter(tags, "method")]
    runs = _finished_runs(store, tags, *conditions, *([] if resume else tag_filter(tags, "sweep")))
    # Nothing shows that a user's code has changed since a run that recorded no version.
    versions = [
        tags["method_version"],
        *([UNKNOWN_VERSION] if is_of_user_source(tags["method_version"]) else []),
    ]
    runs = runs[(runs["method"] == tags["method"]) & runs["method_version"].isin(versions)]
    runs = runs if resume else runs[runs["timed_on"] == timed_on(record.params)]
    if runs.empty:
        return False
    other_version = f"tags.method_version != '{runs['method_version'].iloc[0]}'"
    others = _finished_runs(store, tags, other_version, *tag_filter(tags, "explainer"))
    runs = runs[~is_superseded(runs, others) & (runs["start_time"] > _last_run_of_other_metrics(store, tags))]
    if runs["skipped"].notna().any():
        return True
    return len(runs) > 0 and _has_metrics(tags, runs["measures"]) and _has_arrays(store, runs)


def can_reuse(saved: RunRecord, record: RunRecord) -> bool:
    """Returns whether the results `saved` on disk are those that the job of `record` would compute."""
    is_same_code = saved.tags["method_version"] == record.tags["method_version"]
    return is_same_code and _has_metrics(record.tags, [stored_metric_infos(saved.tags)])


def _finished_runs(store: Store, tags: Mapping[str, str], *conditions: str) -> pd.DataFrame:
    """Returns the store's own finished runs of the job's problem, newest first.

    Imported runs are unverified, and were timed on another machine.
    """
    found = store.stored_runs(tags["problem_id"], "attributes.status = 'FINISHED'", *conditions)
    return runs_table([run for run in found if "imported" not in run.data.tags])


def _last_run_of_other_metrics(store: Store, tags: Mapping[str, str]) -> int:
    """Returns when the problem was last scored by another version of one of the user's metrics, or 0."""
    times = [0]
    for name, fields in stored_metric_infos(tags).items():
        if not is_built_in(version := fields["version"]):
            scored = _finished_runs(store, tags, f"tags.`metric.{name}` != ''").itertuples()
            times += [run.start_time for run in scored if run.measures[name]["version"] != version]
    return max(times)


def _has_metrics(tags: Mapping[str, str], stored: Iterable[Mapping[str, Any]]) -> bool:
    """Returns whether the `stored` runs have each of the job's metrics, or a report can recompute it."""
    found = {(name, fields["version"]) for each in stored for name, fields in each.items()}
    wanted = {(name, fields["version"]) for name, fields in stored_metric_infos(tags).items()}
    built_in = {name for name, version in found if is_built_in(version)}
    return all(name in built_in and rescoring_metric(name, version) for name, version in wanted - found)


def _has_arrays(store: Store, runs: pd.DataFrame) -> bool:
    """Returns whether the newest run, which is the one that reports read, still has its attributions."""
    if store.artifacts.arrays(runs["run_id"].iloc[0], ("values",)):
        return True
    say("  Its earlier run has lost its artifacts, so the job runs again")
    return False
