"""Finds or creates a store and an experiment, safely even if many processes do so at once."""

import logging
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import Experiment
from mlflow.exceptions import MlflowException
from sqlalchemy.exc import SQLAlchemyError

from bones.support.cache import cache_folder
from bones.support.console import say
from bones.support.errors import BonesError, describe
from bones.support.files import atomic_write, locked
from bones.support.tensor_files import digest
from bones.support.urls import without_password
from bones.tracking.store.artifacts import is_local, local_path
from bones.tracking.store.location import ARTIFACT_FOLDER, is_server, sqlite_path, sqlite_uri

_KEY_TAG = "bones.stand_in_key"

# MLflow logs a database's error with its traceback, and then raises it. We report it once, in one line.
logging.getLogger("mlflow.store.db.utils").addFilter(lambda record: not record.exc_info)


class StoreError(BonesError):
    """The MLflow store could not be opened, read or written."""


@contextmanager
def store_errors(uri: str, doing: str) -> Iterator[None]:
    """Raises a failure as a `StoreError` that names the store and the root cause."""
    try:
        yield
    except (MlflowException, SQLAlchemyError, sqlite3.Error, OSError) as error:
        cause: BaseException = error
        while deeper := cause.__cause__ or cause.__context__:
            cause = deeper
        store = without_password(uri)
        raise StoreError(f"Cannot {doing} the MLflow store {store}: {describe(cause)[:400]}") from error


def lock_path(uri: str) -> Path:
    """Returns the path after which the store's locks are named."""
    return sqlite_path(uri) or cache_folder() / "stores" / digest(uri)


def find_experiment(uri: str, name: str) -> str | None:
    """Returns the experiment's id if it exists. A missing database is not created."""
    database = sqlite_path(uri)
    if database and not database.exists():
        return None
    # Merely opening a database that has no tables creates them.
    is_ready = is_server(uri) or (database and database.stat().st_size > 0)
    with (
        nullcontext() if is_ready else locked(lock_path(uri).with_suffix(".tables")),
        store_errors(uri, "open"),
    ):
        experiment = MlflowClient(uri).get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "deleted":
        raise BonesError(
            f"The MLflow experiment {name!r} was deleted, and still holds its name. Choose another with "
            f"tracking.experiment=NAME, or run: mlflow experiments restore -x {experiment.experiment_id}"
        )
    if experiment:
        check_artifact_location(uri, experiment, is_writing=False)
    return str(experiment.experiment_id) if experiment else None


def create_experiment(uri: str, name: str) -> str:
    """Creates an experiment and returns its id. It takes a lock, since a race can corrupt MLflow's tables."""
    database = sqlite_path(uri)
    folder = (database.parent if database else Path.cwd()) / ARTIFACT_FOLDER
    if not database and not is_server(uri):
        say(f"  That database cannot store files, so the artifacts go to {folder}")
        folder.mkdir(exist_ok=True)  # A machine that does not see this folder is refused.
    artifacts = None if is_server(uri) else folder.as_uri()
    with locked(lock_path(uri)), store_errors(uri, "create"):
        if database and not database.exists():
            # This is atomic, because a database whose tables were half created never opens.
            with atomic_write(database) as scratch:
                client = MlflowClient(sqlite_uri(scratch))
                client.search_experiments()
                client._tracking_client.store.engine.dispose()  # Windows cannot rename an open file.
        try:
            tags = {"mlflow.experimentKind": "custom_model_development", _KEY_TAG: secrets.token_hex(32)}
            return MlflowClient(uri).create_experiment(name, artifacts, tags=tags)
        except MlflowException:
            if found := find_experiment(uri, name):  # Another process created it first.
                return found
            raise


def check_artifact_location(uri: str, experiment: Experiment, is_writing: bool) -> None:
    """Raises a `BonesError` if this machine would not share the experiment's artifacts with other users.

    An experiment keeps the location that it was created with. If that is a folder, MLflow's client uses
    that path on its own machine, even when it talks to a server.
    """
    location, subject = experiment.artifact_location, f"The MLflow experiment {experiment.name!r}"
    if is_writing and location.startswith("mlflow-artifacts:") and not is_server(uri):
        raise BonesError(f"{subject} keeps its artifacts in a server. Point MLFLOW_TRACKING_URI at that.")
    if not is_local(location) or sqlite_path(uri):
        return
    # BONES chooses the folder for a database. A server that serves no artifacts chooses one under its root.
    is_default = (folder := local_path(location)).name == ARTIFACT_FOLDER
    root = folder if is_default else folder.parent
    if is_default and is_server(uri) and (is_writing or not root.is_dir()):
        raise BonesError(
            f"{subject} was created without the server, so it keeps its artifacts in {root} on each "
            "user's own machine, where others cannot read them. Choose a new one with "
            "tracking.experiment=NAME or --experiment NAME. To copy the old runs there, run bones export "
            "--with-data on the server's machine, and then bones import."
        )
    if not root.is_dir():
        raise BonesError(
            f"{subject} keeps its artifacts in {root}, which this machine does not have. Mount or create "
            "that folder, or choose a new tracking.experiment on an MLflow server that serves artifacts."
        )


def placeholder_key(client: MlflowClient, experiment: Experiment) -> str:
    """Returns the experiment's secret key for the placeholders in exports, creating it if necessary."""
    if not (key := experiment.tags.get(_KEY_TAG)):
        key = secrets.token_hex(32)
        with suppress(MlflowException, SQLAlchemyError):  # A read-only store gets a new key for each export.
            client.set_experiment_tag(experiment.experiment_id, _KEY_TAG, key)
    return str(key)
