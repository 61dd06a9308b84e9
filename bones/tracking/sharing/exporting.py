"""Writes stored runs into an export."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mlflow.entities import Run as StoredRun

from bones.suite.entries import Entry
from bones.support.console import progress, warn
from bones.support.errors import BonesError
from bones.support.files import atomic_write
from bones.support.tensor_files import digest
from bones.tracking.sharing.export_contents import checked_runs
from bones.tracking.sharing.export_file import (
    RUN,
    check_run_count,
    is_export,
    opened_export,
    refused_as,
    write_export,
)
from bones.tracking.sharing.privacy import WithData, WithoutData
from bones.tracking.sharing.public_settings import Placeholders
from bones.tracking.store.archive import ARRAYS, CONFIG, RefusedError
from bones.tracking.store.opening import placeholder_key, store_errors
from bones.tracking.store.store import Store
from bones.tracking.store.table import original_id


def export_runs(store: Store, runs: Sequence[StoredRun], path: Path, with_data: bool) -> None:
    """Writes an export, which appears only after it passes an import's checks. It overwrites only exports."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise RefusedError(f"there is no folder {path.parent}")
    if target.exists() and not (target.is_file() and (target.stat().st_size == 0 or is_export(target))):
        raise RefusedError("it exists and is not an export. Choose another name")
    check_run_count(len(runs))
    try:
        with atomic_write(target) as scratch:
            write_export(scratch, _exported(store, runs, with_data))
            with opened_export(scratch) as export:
                list(checked_runs(export))
    except OSError as error:
        raise BonesError(f"Cannot write {path}: {error.strerror}.") from error


def publishable_entry(store: Store, entry: Entry) -> Entry:
    """Returns the entry of one of the store's methods, without what an export without data withholds."""
    runs = store.stored_runs(None, f"tags.suite = '{entry.suite}'")
    run = max(
        (run for run in runs if run.data.tags["series"] == entry.name), key=lambda run: len(run.data.params)
    )
    key = placeholder_key(store.client, store.experiment())
    return replace(entry.without_reasons(), name=WithoutData(run, Placeholders(key)).series())


def _exported(
    store: Store, runs: Sequence[StoredRun], with_data: bool
) -> Iterator[tuple[str, dict[str, bytes]]]:
    experiment = store.experiment()
    # This distinguishes stores without revealing the machine or its user.
    identity = digest([experiment.experiment_id, experiment.creation_time])
    placeholders = Placeholders(placeholder_key(store.client, experiment))
    by_id = {original_id(run): run for run in sorted(runs, key=lambda run: run.info.start_time)}
    with progress("Exporting") as update:
        for done, (run_id, run) in enumerate(by_id.items(), start=1):
            with refused_as(damaged := f"the stored run {run.info.run_id} is damaged"):
                privacy = (WithData if with_data else WithoutData)(run, placeholders)
                texts = {"name": privacy.name(), "tags": privacy.tags(), "params": privacy.params()}
            with store_errors(store.uri, "read"):
                fields = texts | _numbers(store, run, privacy.has_metric)
                files = store.artifacts.files(run.info.run_id, privacy.file_names)
            fields["store"] = run.data.tags.get("imported_from", identity[:8])
            with refused_as(damaged):
                if CONFIG in files:
                    files[CONFIG] = privacy.config(files[CONFIG])
                if ARRAYS in files:
                    files[ARRAYS] = privacy.arrays(files[ARRAYS])
            if ARRAYS not in files and "inference_seconds" in run.data.metrics:
                warn(f"the run {run.info.run_id} has lost its {ARRAYS}, and is exported without it.")
            yield run_id, {RUN: json.dumps(fields, indent=1, sort_keys=True).encode(), **files}
            update(done / len(by_id))


def _numbers(store: Store, run: StoredRun, has_metric: Callable[[str, bool], bool]) -> dict[str, Any]:
    """Returns the status, times, metrics and curves of an `ExportedRun`."""
    info = run.info
    curves = {each.key for each in run.data.to_proto().metrics if each.step}
    kept = {name: value for name, value in run.data.metrics.items() if has_metric(name, name in curves)}
    histories = (store.client.get_metric_history(info.run_id, name) for name in kept if name in curves)
    return {
        "status": info.status,
        "start_time": info.start_time,
        "end_time": info.end_time or info.start_time,
        "metrics": {name: value for name, value in kept.items() if name not in curves},
        "curves": {each[0].key: sorted((point.step, point.value) for point in each) for each in histories},
    }
