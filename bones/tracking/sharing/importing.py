"""Adds the runs of an export to a store."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd
from mlflow.entities import Metric, Param, RunData, RunInfo, RunTag
from mlflow.entities import Run as StoredRun

from bones.report.output.contents import sections_of
from bones.report.statistics.comparable import Arrays, ReadArrays
from bones.report.tables.formats import printable
from bones.support.console import progress, warn
from bones.support.errors import BonesError, describe
from bones.support.files import locked
from bones.tracking.sharing.export_contents import checked_runs, exported_arrays
from bones.tracking.sharing.export_file import RUN, ExportFile, refused_as
from bones.tracking.sharing.export_schema import ExportedRun
from bones.tracking.store.agreement import disagreements
from bones.tracking.store.archive import RefusedError
from bones.tracking.store.liveness import all_or_nothing
from bones.tracking.store.run import Run
from bones.tracking.store.store import Store
from bones.tracking.store.table import original_id, runs_table


@dataclass(frozen=True)
class ImportOutcome:
    """The numbers of a file's runs that were added, were already present, or had been deleted by the user."""

    added: int
    present: int
    deleted: int


def import_runs(export: ExportFile, experiment: str) -> ImportOutcome:
    """Imports the new runs. Nothing is written, and no store is created, until all have passed the checks."""
    try:
        store, outcome = _add_new_runs(export, experiment)
    except RefusedError:
        raise
    except (BonesError, OSError) as error:
        raise BonesError(
            f"{describe(error).rstrip('.')}. No run was added, and none was lost. "
            "Once that is fixed, run the import again."
        ) from error
    try:
        store.repair_scores(store.runs())
    except (BonesError, OSError) as error:
        warn(f"the runs are imported, but their P-scores wait for the next report: {describe(error)}")
    return outcome


def _add_new_runs(export: ExportFile, experiment: str) -> tuple[Store, ImportOutcome]:
    runs = {run_id: _as_stored(run_id, run) for run_id, run in checked_runs(export)}
    if not runs:
        raise RefusedError("it holds no runs")
    if Store.existing(experiment) is None:
        _check_together(export, runs, [], lambda *_: {})
    store = Store(experiment)
    store.require_shared_artifacts()
    with locked(store.folder / "import", "Waiting for another import"):
        active = store.stored_runs()
        present = runs.keys() & map(original_id, active)
        deleted = (runs.keys() & store.deleted_ids()) - present
        new = {run_id: run for run_id, run in runs.items() if run_id not in present | deleted}
        problems = {run.data.tags["problem_id"] for run in new.values()}
        related = store.agreeing([run for run in active if run.data.tags["problem_id"] in problems])
        _check_together(export, new, related, store.artifacts.arrays)
        if new:
            store.close_dead_runs()
            _write(store, export, new)
    return store, ImportOutcome(len(new), len(present), len(deleted))


def _as_stored(run_id: str, run: ExportedRun) -> StoredRun:
    """Converts a run to MLflow's type, with every point of its curves and under its original id."""
    tags = run.tags | {"imported": run_id, "imported_from": run.store}
    points = {name: [(0, value)] for name, value in run.metrics.items()} | run.curves
    metrics = [Metric(name, value, run.end_time, step) for name in points for step, value in points[name]]
    params = [Param(*pair) for pair in run.params.items()]
    info = RunInfo(run_id, "", "", run.status, run.start_time, run.end_time, "active", "", run.name)
    return StoredRun(info, RunData(metrics, params, [RunTag(*pair) for pair in tags.items()]))


def _check_together(
    export: ExportFile, new: Mapping[str, StoredRun], stored: list[StoredRun], read_stored: ReadArrays
) -> None:
    """Rejects `new` runs that contradict each other or the `stored` runs, or that cannot be reported."""

    def read(run_id: str, prefixes: tuple[str, ...]) -> Arrays:
        return exported_arrays(export, run_id, prefixes) if run_id in new else read_stored(run_id, prefixes)

    with refused_as("its runs are damaged"):
        table = runs_table([*stored, *new.values()])
    for problem_id, runs in table.groupby("problem_id"):
        for run_id, part in disagreements(runs, read):
            if run_id in new:
                raise RefusedError(
                    _contradiction(runs, run_id, part, is_alone=runs["run_id"].isin(new).all())
                )
        # One run that a report cannot handle would stop the report of the whole store.
        with refused_as(f"its runs of the problem {problem_id} cannot be reported"):
            sections_of(runs, read)


def _contradiction(runs: pd.DataFrame, run_id: str, part: str, is_alone: bool) -> str:
    run = runs[runs["run_id"] == run_id].iloc[0]
    claim = f"its run {run_id} claims the problem {run['problem_id']} ({printable(run['data'])[:60]})"
    if is_alone:
        return f"{claim}, but differs from its other runs of that problem in `{part}`"
    return f"{claim}, but differs from the other runs of it in `{part}`. --experiment NAME keeps them apart"


def _write(store: Store, export: ExportFile, runs: Mapping[str, StoredRun]) -> None:
    """Writes the runs. They stay RUNNING until all are written, for users who query MLflow directly."""
    client, created = store.client, {}
    with (
        store.writing(),
        all_or_nothing(client, store.experiment_id, store.folder) as import_tags,
        progress("Importing") as update,
    ):
        for run_id, run in runs.items():
            info, tags = run.info, run.data.tags | import_tags
            new_id = client.create_run(store.experiment_id, info.start_time, tags, info.run_name).info.run_id
            logged = run.data.to_proto()
            metrics, params = map(Metric.from_proto, logged.metrics), map(Param.from_proto, logged.params)
            client.log_batch(new_id, list(metrics), list(params))
            with refused_as("it has changed since it was checked"):
                files = {name: export.read(run_id, name) for name in export.runs[run_id] if name != RUN}
            Run(client, new_id).log_files(files)
            created[new_id] = info
            update(len(created) / len(runs))
        for new_id, info in created.items():
            client.set_terminated(new_id, info.status, info.end_time)
