"""Cleans up after jobs and imports whose process was killed.

A live process holds a file lock, which the operating system releases when the process dies. An import must
count completely or not at all, although MLflow writes one run at a time. So an experiment's tag names the
process of each unfinished import, whose runs `Store` hides, and one change of that tag reveals them all.
"""

import secrets
import shutil
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from bones.support.files import locked, try_lock
from bones.tracking.store.artifacts import is_local, local_path

_PREFIX = "bones.unfinished_import."


@contextmanager
def liveness_lock(folder: Path) -> Iterator[dict[str, str]]:
    """Holds a new lock, and yields the tags that identify it."""
    token = secrets.token_hex(8)
    with locked(folder / token):
        yield {"process": token, "host": socket.gethostname()}
    # After an error the file stays, since the run may not have been closed.
    (folder / f"{token}.lock").unlink(missing_ok=True)


def close_dead_runs(client: MlflowClient, experiment_id: str, folder: Path) -> None:
    """Deletes the runs of killed imports, and marks the runs of killed jobs as KILLED."""
    # Each state is read again under the lock, since the process may have finished in the meantime.
    for process in unfinished_imports(client, experiment_id):
        with _has_ended(folder, process) as has_ended:
            if has_ended and process in unfinished_imports(client, experiment_id):
                _discard(client, experiment_id, process)
    for run in client.search_runs([experiment_id], "attributes.status = 'RUNNING'"):
        with _has_ended(folder, run.data.tags.get("process", "")) as has_ended:
            if has_ended and client.get_run(run.info.run_id).info.status == "RUNNING":
                client.set_tag(run.info.run_id, "error", "Its process died, or lost the store.")
                client.set_terminated(run.info.run_id, "KILLED")


def unfinished_imports(client: MlflowClient, experiment_id: str) -> set[str]:
    """Returns the `process` tags of the imports whose runs do not count yet."""
    tags = client.get_experiment(experiment_id).tags
    return {key.removeprefix(_PREFIX) for key in tags if key.startswith(_PREFIX) and tags[key] == "true"}


@contextmanager
def all_or_nothing(client: MlflowClient, experiment_id: str, folder: Path) -> Iterator[dict[str, str]]:
    """Makes an import atomic. Yields the tag that each of its runs must be created with."""
    with liveness_lock(folder) as liveness_tags:
        process = liveness_tags["process"]
        client.set_experiment_tag(experiment_id, _PREFIX + process, "true")
        try:
            yield {"process": process}
        except BaseException:
            with suppress(Exception):  # If the store failed, a later command cleans up.
                _discard(client, experiment_id, process)
            raise
        _end(client, experiment_id, process)


@contextmanager
def _has_ended(folder: Path, process: str) -> Iterator[bool]:
    """Yields whether the process has released its lock. One on another machine has no lock here."""
    if not process.isalnum() or not (lock := folder / f"{process}.lock").exists():
        yield False
        return
    with try_lock(folder / process) as is_free:
        yield is_free
    if is_free:
        lock.unlink(missing_ok=True)


def _discard(client: MlflowClient, experiment_id: str, process: str) -> None:
    while runs := client.search_runs([experiment_id], f"tags.process = '{process}'"):
        for run in runs:  # The files go first, since on a full disk the database needs their space.
            if is_local(run.info.artifact_uri):
                shutil.rmtree(local_path(run.info.artifact_uri), ignore_errors=True)
        for run in runs:
            # MLflow keeps deleted runs. Without this tag, a partial run is never taken for a complete one.
            if "problem_id" in run.data.tags:
                client.delete_tag(run.info.run_id, "problem_id")
            client.delete_run(run.info.run_id)
    _end(client, experiment_id, process)


def _end(client: MlflowClient, experiment_id: str, process: str) -> None:
    client.set_experiment_tag(experiment_id, _PREFIX + process, "false")
    with suppress(MlflowException):  # A server before MLflow 3.2 cannot delete an experiment's tag.
        client.delete_experiment_tag(experiment_id, _PREFIX + process)
