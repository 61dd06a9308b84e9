"""Makes an import count all at once or not at all, although MLflow writes one run at a time.

An experiment's tag names the process of each import that is under way. `Store.runs` leaves out the runs of
such a process, and a change of that one tag makes them all count.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from bones.support.files import try_lock
from bones.tracking.store.artifacts import is_local, local_path
from bones.tracking.store.liveness import liveness_lock

_PREFIX = "bones.unfinished_import."


def unfinished_imports(client: MlflowClient, experiment_id: str) -> set[str]:
    """The `process` tags of the runs that do not count yet."""
    tags = client.get_experiment(experiment_id).tags
    return {key.removeprefix(_PREFIX) for key in tags if key.startswith(_PREFIX) and tags[key] == "true"}


@contextmanager
def all_or_nothing(client: MlflowClient, experiment_id: str, folder: Path) -> Iterator[dict[str, str]]:
    """Yields the tag that each run of the import must be created with."""
    with liveness_lock(folder) as liveness_tags:
        process = liveness_tags["process"]
        client.set_experiment_tag(experiment_id, _PREFIX + process, "true")
        try:
            yield {"process": process}
        except BaseException:
            with suppress(Exception):  # If the store is what failed, a later command clears up.
                _discard(client, experiment_id, process)
            raise
        _end(client, experiment_id, process)


def discard_dead_imports(client: MlflowClient, experiment_id: str, folder: Path) -> None:
    """An import from another machine, whose lock is not in sight, is left as it is."""
    for process in unfinished_imports(client, experiment_id):
        if process.isalnum() and (lock := folder / f"{process}.lock").exists():
            with try_lock(folder / process) as is_free:
                # It may have finished since the tags were read.
                if is_free and process in unfinished_imports(client, experiment_id):
                    _discard(client, experiment_id, process)
            if is_free:
                lock.unlink(missing_ok=True)


def _discard(client: MlflowClient, experiment_id: str, process: str) -> None:
    while runs := client.search_runs([experiment_id], f"tags.process = '{process}'"):
        for run in runs:  # The files go first, since on a full disk the database needs their room.
            if is_local(run.info.artifact_uri):
                shutil.rmtree(local_path(run.info.artifact_uri), ignore_errors=True)
        for run in runs:
            # MLflow keeps deleted runs. Without a problem, this one never passes for a whole one.
            if "problem_id" in run.data.tags:
                client.delete_tag(run.info.run_id, "problem_id")
            client.delete_run(run.info.run_id)
    _end(client, experiment_id, process)


def _end(client: MlflowClient, experiment_id: str, process: str) -> None:
    client.set_experiment_tag(experiment_id, _PREFIX + process, "false")
    with suppress(MlflowException):  # A server before MLflow 3.2 cannot delete an experiment's tag.
        client.delete_experiment_tag(experiment_id, _PREFIX + process)
