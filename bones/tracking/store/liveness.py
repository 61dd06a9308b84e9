"""Tells a live run from one whose process was killed: a live one holds a lock, which death releases."""

import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow import MlflowClient

from bones.support.files import locked, try_lock


@contextmanager
def liveness_lock(folder: Path) -> Iterator[dict[str, str]]:
    """Yields the tags that lead to the lock."""
    token = secrets.token_hex(8)
    with locked(folder / token):
        yield {"process": token, "host": socket.gethostname()}
    # After an error the file stays, since the run may not have been closed.
    (folder / f"{token}.lock").unlink(missing_ok=True)


def close_dead_runs(client: MlflowClient, experiment_id: str, folder: Path) -> None:
    """A run of another machine, whose lock is not in sight, is left as it is."""
    for run in client.search_runs([experiment_id], "attributes.status = 'RUNNING'"):
        token, run_id = run.data.tags.get("process", ""), run.info.run_id
        if not token.isalnum() or not (folder / f"{token}.lock").exists():
            continue
        with try_lock(folder / token) as is_free:
            if is_free and client.get_run(run_id).info.status == "RUNNING":
                client.set_tag(run_id, "error", "Its process died, or lost the store.")
                client.set_terminated(run_id, "KILLED")
        if is_free:
            (folder / f"{token}.lock").unlink(missing_ok=True)
