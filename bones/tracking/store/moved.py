"""Keeps a store's artifacts beside its database after the database has been moved or copied.

MLflow records absolute paths and has no call to change them, so only this module writes to its tables.
"""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from bones.support.console import say
from bones.support.files import atomic_write, locked
from bones.tracking.store.artifacts import local_path
from bones.tracking.store.location import ARTIFACT_FOLDER

# Only experiments that BONES created, with the artifact location that it chose, are changed.
_OURS = """experiment_id IN (
    SELECT experiment_id FROM experiment_tags WHERE key = 'mlflow.experimentKind' INTERSECT SELECT * FROM (
        SELECT :opened
        UNION SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = 'format_version'
    )
)"""
_EXPERIMENTS = f"""SELECT experiment_id FROM experiments
    WHERE artifact_location LIKE 'file:%/{ARTIFACT_FOLDER}' AND artifact_location != :root AND {_OURS}"""
_RUNS = f"""SELECT run_uuid, artifact_uri FROM runs
    WHERE artifact_uri LIKE 'file:%/{ARTIFACT_FOLDER}/' || run_uuid || '/artifacts'
    AND artifact_uri != :root || '/' || run_uuid || '/artifacts' AND {_OURS}"""
_WAIT_SECONDS = 60


def gather_artifacts(database: Path, opened: str) -> None:
    """Points experiments and runs at the folder beside `database`, and copies missing artifacts there.

    This applies to the experiment whose id is `opened`, and to all others that hold BONES's runs. Nothing is
    removed from the old folder. A run whose files are in neither folder keeps its path, in case a disk is
    only unmounted.
    """
    if not (os.access(database, os.W_OK) and os.access(database.parent, os.W_OK)):
        return
    folder = database.parent / ARTIFACT_FOLDER
    root = folder.as_uri()
    with closing(sqlite3.connect(database, _WAIT_SECONDS)) as connection:
        given = {"root": root, "opened": int(opened)}
        experiments, runs = (connection.execute(query, given).fetchall() for query in (_EXPERIMENTS, _RUNS))
        if not experiments and not runs:
            return
        with locked(database.with_suffix(".moved")):
            found = [
                run
                for run, uri in runs
                if run.isalnum() and _copy_if_missing(local_path(uri).parent, folder / run)
            ]
            with connection:
                update = "UPDATE experiments SET artifact_location = ? WHERE experiment_id = ?"
                connection.executemany(update, [(root, *each) for each in experiments])
                update = "UPDATE runs SET artifact_uri = ? WHERE run_uuid = ?"
                connection.executemany(update, [(f"{root}/{run}/artifacts", run) for run in found])
    if experiments:
        say(f"  The store has been moved or copied, so its artifacts are now kept in {folder}")


def _copy_if_missing(old: Path, new: Path) -> bool:
    """Copies a run's folder unless `new` exists, and returns whether `new` then exists."""
    if not new.exists() and old.is_dir():
        new.parent.mkdir(exist_ok=True)
        with atomic_write(new) as scratch:
            shutil.copytree(old, scratch, symlinks=True)
    return new.exists()
