"""Decides whether stored runs, or results that wait on disk, make a job's own run needless."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bones.support.console import say
from bones.support.versions import FIRST_VERSION, is_built_in, is_of_user_source
from bones.tracking.store.artifacts import array_reader
from bones.tracking.store.record import RunRecord
from bones.tracking.store.store import Store
from bones.tracking.store.table import runs_table, series_of, stored_measures, timed_on

_FINISHED = "attributes.status = 'FINISHED'"


def is_finished(store: Store, record: RunRecord, resume: bool, skip_reason: Callable[[], str | None]) -> bool:
    """Whether the job of this `record` has run: by any command if resuming, else by its sweep and set-up.

    After an edit is undone, the runs from before it do not count: the leaderboard shows the version that ran
    last, so only a new run brings them back. A skipped run from before versions were recorded counts
    if the explainer's `skip_reason` is still the same.
    """
    tags, label = record.tags, record.tags["method"]
    conditions = [_FINISHED, f"params.seed = '{record.params['seed']}'"]
    conditions += [] if resume else [f"tags.sweep = '{tags['sweep']}'"]
    conditions += [] if set("'\"\\") & set(label) else [f"tags.method = '{label}'"]
    runs = _own_runs(store, tags, *conditions)
    runs = runs[(runs["method"] == label) & (resume | (runs["timed_on"] == timed_on(record.params)))]
    if runs.empty:
        return False
    old_reasons = set(runs["skipped"][runs["method_version"].isna()].dropna())
    if old_reasons and skip_reason() in old_reasons:
        return True
    since = _last_run_of_other_code(store, tags)
    is_this_version = [_has_version(tags, version) for version in runs["method_version"]]
    runs = runs[(runs["start_time"] > since) & np.array(is_this_version)]
    if runs["skipped"].notna().any():
        return True
    return len(runs) > 0 and _has_metrics(tags, runs["measures"]) and _has_arrays(store, runs)


def _has_arrays(store: Store, runs: pd.DataFrame) -> bool:
    """Whether the newest of the runs, which is the one that reports read, still has its attributions."""
    with array_reader(store.client, runs) as read:
        if read(runs["run_id"][runs["start_time"].idxmax()], ("values",)):
            return True
    say("  Its earlier run has lost its artifacts, so it is made again")
    return False


def can_stand_for(kept: RunRecord, record: RunRecord) -> bool:
    """Whether results that were `kept` on disk are those that the job of this `record` would get."""
    has_metrics = _has_metrics(record.tags, [stored_measures(kept.tags, kept.params)])
    return has_metrics and _has_version(record.tags, kept.tags.get("method_version"))


def _own_runs(store: Store, tags: Mapping[str, str], *conditions: str) -> pd.DataFrame:
    """Those of the job's problem. An imported run is another's word, and has another machine's times."""
    found = store.stored_runs(tags["problem_id"], *conditions)
    return runs_table([run for run in found if "imported" not in run.data.tags])


def _last_run_of_other_code(store: Store, tags: Mapping[str, str]) -> int:
    """When another version of the job's explainer, or of a user's metric, last ran on its problem."""
    conditions = [_FINISHED, f"tags.method_version != '{tags['method_version']}'"]
    conditions += [f"tags.explainer = '{tags['explainer']}'"] if tags["explainer"].isidentifier() else []
    others = _own_runs(store, tags, *conditions)
    times = list(others["start_time"][others["series"] == series_of(tags["method"])])
    for name, fields in stored_measures(tags, {}).items():
        if not is_built_in(version := fields["version"]):  # Built-in metrics are worked out again instead.
            scored = _own_runs(store, tags, _FINISHED, f"tags.`metric.{name}` != ''").itertuples()
            times += [run.start_time for run in scored if run.measures[name]["version"] != version]
    return max(times, default=0)


def _has_version(tags: Mapping[str, str], stored: object) -> bool:
    """A run that records no version will do, unless the explainer is built in and has changed since."""
    wanted = tags["method_version"]
    if isinstance(stored, str):
        return stored == wanted
    return wanted == FIRST_VERSION or is_of_user_source(wanted)


def _has_metrics(tags: Mapping[str, str], stored: Iterable[Mapping[str, Any]]) -> bool:
    """Whether runs with these `stored_measures` have, between them, each of the job's metrics."""
    found = {(name, fields.get("version")) for each in stored for name, fields in each.items()}
    wanted = {(name, fields["version"]) for name, fields in stored_measures(tags, {}).items()}
    return all(is_built_in(version) and (name, None) in found for name, version in wanted - found)
