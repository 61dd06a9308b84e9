"""Support for `hardware=parallel` and `hardware=slurm`, beyond what Hydra's launchers provide."""

import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.files import try_lock
from bones.tracking.store.location import sqlite_path, tracking_uri


def worker_count(wanted: int | None, device: str) -> int:
    """Returns `wanted`, which defaults to one worker per GPU, or one per core if there is no GPU."""
    if wanted is not None:
        return wanted
    from joblib import cpu_count

    from bones.support.gpu import gpu_names

    return (device != "cpu" and len(gpu_names())) or int(cpu_count())


def threads_per_worker(workers: int) -> int:
    """Divides the cores evenly among the workers."""
    from joblib import cpu_count

    return max(1, int(cpu_count()) // workers)


@contextmanager
def worker_slot(folder: Path, workers: int) -> Iterator[int]:
    """Yields an index that no other running job of the sweep holds, even if jobs finish out of order."""
    for slot in range(workers):
        with try_lock(folder / f"worker-{slot}") as taken:
            if taken:
                yield slot
                return
    yield 0


def check_launcher_keys(hardware: Mapping[str, Any], launcher: str) -> None:
    """Rejects a `hardware` setting that the selected launcher would ignore."""
    for key in hardware.keys() - {"device", "threads"}:
        option, needed = ("parallel", "joblib") if key == "workers" else ("slurm", "submitit")
        if not launcher.startswith(needed):
            raise BonesError(f"hardware.{key} is a setting of hardware={option}.")


def check_slurm() -> None:
    """Raises if Slurm is missing, or if the cluster's nodes would share a SQLite store."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise BonesError("hardware=slurm needs Slurm's sbatch and srun, which are not on the PATH.")
    if (database := sqlite_path(tracking_uri())) and not _is_only_node():
        raise BonesError(
            f"Slurm's nodes would share the SQLite file {database}, which a network file system can "
            "corrupt. Point MLFLOW_TRACKING_URI at an MLflow server."
        )
    say("Submitting to Slurm. Ctrl-C cancels the jobs.")


def _is_only_node() -> bool:
    """Returns whether this machine is Slurm's only node."""
    with suppress(OSError, subprocess.CalledProcessError):
        hosts = subprocess.check_output(["sinfo", "--noheader", "--Node", "--format=%n"], text=True).split()
        names = {host.partition(".")[0] for host in hosts}
        return bool(names) and names <= {socket.gethostname().partition(".")[0], "localhost"}
    return False


def end_joblib_workers() -> None:
    """Shuts down joblib's workers, which it would reuse with their original environment and directory."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


@cache
def exit_with_parent(parent: int) -> None:
    """Makes one of joblib's workers exit once its `parent` process has died, which joblib does not detect."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    if os.name == "posix" and os.getpid() != parent:  # On Windows, `getppid` also returns a dead parent.
        threading.Thread(target=watch, daemon=True).start()


def cancel_slurm_jobs(name: str) -> None:
    subprocess.run(["scancel", "--me", "--name", name], check=False)
