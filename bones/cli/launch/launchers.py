"""What `hardware=parallel` and `hardware=slurm` need beside Hydra's launchers."""

import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from bones.support.console import say
from bones.support.errors import BonesError
from bones.support.files import try_lock
from bones.tracking.store.location import sqlite_path, tracking_uri


def worker_count(wanted: int | None, device: str) -> int:
    """By default one for each GPU, or without any for each core."""
    if wanted is not None:
        return wanted
    from joblib import cpu_count

    from bones.support.gpu import gpu_names

    return (device != "cpu" and len(gpu_names())) or int(cpu_count())


def share_of_threads(workers: int) -> int:
    """The cores that fall to each of that many workers."""
    from joblib import cpu_count

    return max(1, int(cpu_count()) // workers)


@contextmanager
def worker_slot(folder: Path, workers: int) -> Iterator[int]:
    """A number that no other running job of the sweep has. Job numbers would not do: jobs end out of turn."""
    for slot in range(workers):
        with try_lock(folder / f"worker-{slot}") as taken:
            if taken:
                yield slot
                return
    yield 0


def check_launcher_keys(hardware: Mapping[str, Any], launcher: str) -> None:
    """A setting that no launcher reads would do nothing."""
    for key in hardware.keys() - {"device", "threads"}:
        option, needed = ("parallel", "joblib") if key == "workers" else ("slurm", "submitit")
        if not launcher.startswith(needed):
            raise BonesError(f"hardware.{key} is a setting of hardware={option}.")


def check_slurm() -> None:
    """Refuses a machine without Slurm, and a store that the cluster's nodes could corrupt or not see."""
    if not (shutil.which("sbatch") and shutil.which("srun")):
        raise BonesError("hardware=slurm needs Slurm's sbatch and srun, which are not on the PATH.")
    if (database := sqlite_path(tracking_uri())) and not _is_only_node():
        raise BonesError(
            f"Slurm's nodes would share the SQLite file {database}, which a network file system can "
            "corrupt. Point MLFLOW_TRACKING_URI at an MLflow server."
        )
    say("Submitting to Slurm. Ctrl-C cancels the jobs.")


def _is_only_node() -> bool:
    """Whether Slurm runs every job on this very machine."""
    with suppress(OSError, subprocess.CalledProcessError):
        hosts = subprocess.check_output(["sinfo", "--noheader", "--Node", "--format=%n"], text=True).split()
        names = {host.partition(".")[0] for host in hosts}
        return bool(names) and names <= {socket.gethostname().partition(".")[0], "localhost"}
    return False


def end_joblib_workers() -> None:
    """joblib keeps its workers for the next call, with the environment and the folder of their start."""
    from joblib.externals.loky import get_reusable_executor

    get_reusable_executor(reuse=True).shutdown()


def cancel_slurm_jobs(name: str) -> None:
    subprocess.run(["scancel", "--me", "--name", name], check=False)
