"""Decides whether stored runs, or results that wait on disk, make a job's own run needless."""

from collections.abc import Iterable, Mapping
from typing import Any

from bones.tracking.record import RunRecord
from bones.tracking.store import Store
from bones.tracking.table import series_of, stored_measures, timed_on
from bones.versions import FIRST_VERSION


def is_finished(store: Store, record: RunRecord, resume: bool) -> bool:
    """Whether the job of this `record` has run: by any command if resuming, else by its sweep and set-up.

    Runs from before another version of the code ran are off the leaderboard, so they do not count.
    """
    tags, finished = record.tags, "attributes.status = 'FINISHED'"
    problem_id, label = tags["problem_id"], tags["method"]
    conditions = [finished, f"params.seed = '{record.params['seed']}'"]
    conditions += [] if resume else [f"tags.sweep = '{tags['sweep']}'"]
    conditions += [] if set("'\"\\") & set(label) else [f"tags.method = '{label}'"]
    runs = store.runs(problem_id, *conditions)
    runs = runs[(runs["method"] == label) & (resume | (runs["timed_on"] == timed_on(record.params)))]
    if runs.empty:
        return False
    explainer = [f"tags.explainer = '{tags['explainer']}'"] if tags["explainer"].isidentifier() else []
    others = store.runs(
        problem_id, finished, f"tags.method_version != '{tags['method_version']}'", *explainer
    )
    since = max(others["start_time"][others["series"] == series_of(label)], default=0)
    for name, fields in stored_measures(tags, {}).items():
        if not fields["version"].isdigit():  # A built-in metric's older scores are worked out again.
            scored = store.runs(problem_id, finished, f"tags.`metric.{name}` != ''")
            edited = (
                run for run in scored.itertuples() if run.measures[name]["version"] != fields["version"]
            )
            since = max([since, *(run.start_time for run in edited)])
    runs = runs[
        [run.start_time > since and _has_version(record, run.method_version) for run in runs.itertuples()]
    ]
    return len(runs) > 0 and (runs["skipped"].notna().any() or _has_metrics(record, runs["measures"]))


def can_stand_for(kept: RunRecord, record: RunRecord) -> bool:
    """Whether results that were `kept` on disk are those that the job of this `record` would get."""
    has_metrics = _has_metrics(record, [stored_measures(kept.tags, kept.params)])
    return has_metrics and _has_version(record, kept.tags.get("method_version"))


def _has_version(record: RunRecord, stored: object) -> bool:
    """A run without a version is of a built-in's first, and is taken on trust for any other explainer."""
    wanted = record.tags["method_version"]
    return stored == wanted if isinstance(stored, str) else wanted == FIRST_VERSION or not wanted.isdigit()


def _has_metrics(record: RunRecord, stored: Iterable[Mapping[str, Any]]) -> bool:
    """Whether runs with these `stored_measures` have, between them, each of the job's metrics."""
    found = {(name, fields.get("version")) for each in stored for name, fields in each.items()}
    wanted = stored_measures(record.tags, {})
    return all({(name, None), (name, fields["version"])} & found for name, fields in wanted.items())
