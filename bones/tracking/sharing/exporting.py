"""Writes stored runs into an export."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities import Run as StoredRun

from bones.support.console import progress, warn
from bones.support.errors import BonesError
from bones.support.files import atomic_write
from bones.support.tensor_files import digest
from bones.tracking.sharing.export_contents import checked_runs
from bones.tracking.sharing.export_file import (
    ARRAYS,
    CONFIG,
    RUN,
    RefusedError,
    check_run_count,
    is_export,
    opened_export,
    refused_as,
    write_export,
)
from bones.tracking.sharing.privacy import WithData, WithoutData
from bones.tracking.sharing.stand_ins import StandIns
from bones.tracking.store.artifacts import artifact_path, is_local
from bones.tracking.store.opening import stand_in_key, store_errors
from bones.tracking.store.store import Store
from bones.tracking.store.table import first_id


def export_runs(store: Store, runs: Sequence[StoredRun], path: Path, with_data: bool) -> None:
    """The file appears only once it has passed the checks of an import. It replaces nothing but an export."""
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


def _exported(
    store: Store, runs: Sequence[StoredRun], with_data: bool
) -> Iterator[tuple[str, dict[str, bytes]]]:
    with store_errors(store.uri, "read"):
        experiment = store.client.get_experiment(store.experiment_id)
    # It tells stores apart, and says nothing of the machine or its user.
    identity = digest([experiment.experiment_id, experiment.creation_time])
    stand_ins = StandIns(stand_in_key(store.client, experiment))
    by_id = {first_id(run): run for run in sorted(runs, key=lambda run: run.info.start_time)}
    with progress("Exporting") as update:
        for done, (run_id, run) in enumerate(by_id.items(), start=1):
            with refused_as(damaged := f"the stored run {run.info.run_id} is damaged"):
                privacy = (WithData if with_data else WithoutData)(run, stand_ins)
                texts = {"name": privacy.name(), "tags": privacy.tags(), "params": privacy.params()}
            with store_errors(store.uri, "read"):
                fields = texts | _numbers(store, run, privacy.has_metric)
                files = _stored_files(store, run, privacy.file_names)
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
    """The status, times, metrics and curves of an `ExportedRun`."""
    info = run.info
    latest = [each for each in run.data.to_proto().metrics if has_metric(each.key, bool(each.step))]
    histories = (store.client.get_metric_history(info.run_id, each.key) for each in latest if each.step)
    return {
        "status": info.status,
        "start_time": info.start_time,
        "end_time": info.end_time or info.start_time,
        "metrics": {each.key: each.value for each in latest if not each.step},
        "curves": {each[0].key: sorted((point.step, point.value) for point in each) for each in histories},
    }


def _stored_files(store: Store, run: StoredRun, names: Sequence[str]) -> dict[str, bytes]:
    """Those of the `names` that the run has."""
    run_id, uri = run.info.run_id, run.info.artifact_uri
    if not is_local(uri):
        listed = {each.path for each in store.client.list_artifacts(run_id)}
        names = [name for name in names if name in listed]
    with TemporaryDirectory() as downloads:
        paths = {name: artifact_path(store.client, run_id, uri, name, Path(downloads)) for name in names}
        return {name: path.read_bytes() for name, path in paths.items() if path.exists()}
