"""Measures whole commands in a scratch folder, on Linux.

start: the CPU time of a trivial run on a warm cache, the worker's included.
memory: the peak memory at ten times the default sizes.
tables: the time and memory for large files.
soak: a sweep of 500 jobs in a store that has 1,000 runs.
"""

import argparse
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

BONES = [sys.executable, "-m", "bones"]


def measured(*overrides: str) -> str:
    started = time.perf_counter()
    process = subprocess.Popen(
        [*BONES, *overrides], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    )
    errors = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(errors)
    seconds, cpu_seconds = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    return f"{seconds:6.1f} s {cpu_seconds:6.2f} CPU s {usage.ru_maxrss / 2**10:6.0f} MB"


def start() -> None:
    measured("instances=5")
    for _ in range(5):
        print(measured("instances=5"), flush=True)


def memory() -> None:
    measured("dataset=census")  # This trains the black box, which is not measured.
    for change in ("budget=128", "budget=1280", "instances=1000", "game.background=1000"):
        print(f"{change:<24}{measured('dataset=census', change)}", flush=True)


def tables() -> None:
    rng = np.random.default_rng(0)
    for rows, columns in ((30_000, 20), (300_000, 20), (5000, 50), (5000, 500)):
        table = pd.DataFrame(rng.normal(size=(rows, columns)).round(4)).add_prefix("c")
        table["y"] = table["c0"] + table["c1"] * table["c2"] > 0
        table.iloc[::50, 3] = np.nan
        for name in table.columns[4:columns:5]:
            table[name] = rng.choice([f"kind {number}" for number in range(12)], rows)
        table.to_csv("table.csv", index=False)
        data = (
            "dataset=csv",
            "dataset.path=table.csv",
            "dataset.target=y",
            "instances=20",
            "reference.mode=none",
        )
        print(f"{rows:>7,} rows, {columns:>3} columns {measured(*data, f'budget={4 * columns}')}", flush=True)


def soak() -> None:
    measured("instances=20")
    _clone_the_run(999)
    sweep = ["-m", "instances=20", "explainer=kernelshap,permutation", "budget=16,32", "seed=range(125)"]
    process = subprocess.Popen([*BONES, *sweep], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    launched, starts, sizes = time.perf_counter(), [], []
    for line in process.stderr:
        if re.match(r"\[\d+\] monks", line):
            starts.append(time.perf_counter())
            sizes.append(_resident_bytes(process.pid))
    if process.wait():
        raise SystemExit("The sweep failed.")
    gaps, ended = np.diff(starts), time.perf_counter()
    print(f"{len(starts)} jobs: median {median(gaps):.2f} s each, mean {mean(gaps):.2f} s")
    print(f"{starts[0] - launched:.0f} s before the first, {ended - starts[-1]:.0f} s after the last")
    print(
        "MB at job "
        + ", ".join(f"{job}: {sizes[job - 1] / 2**20:.0f}" for job in (10, 100, 200, 300, 400, 500))
    )


def _resident_bytes(process_id: int) -> int:
    """Returns the resident memory of the process and its descendants."""
    folder = Path(f"/proc/{process_id}")
    children = (folder / "task" / str(process_id) / "children").read_text().split()
    pages = int((folder / "statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") + sum(_resident_bytes(int(child)) for child in children)


def _clone_the_run(times: int) -> None:
    """Copies the only run. The copies share the sweep's problem, which is the most expensive case."""
    import bones.tracking  # noqa: F401  Turns MLflow's telemetry off.

    # isort: split
    from mlflow import MlflowClient
    from mlflow.entities import Metric, Param

    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    (run,) = client.search_runs([client.get_experiment_by_name("bones").experiment_id])
    for seed in range(1, times + 1):
        clone = client.create_run(run.info.experiment_id, tags=run.data.tags).info.run_id
        params = [Param(*pair) for pair in (run.data.params | {"seed": str(seed)}).items()]
        client.log_batch(clone, [Metric(*pair, 0, 0) for pair in run.data.metrics.items()], params)
        client.set_terminated(clone)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, memory, tables, soak)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    part = parts[parser.parse_args().part]
    if data := os.environ.get("BONES_DATA"):
        os.environ["BONES_DATA"] = str(Path(data).expanduser().resolve())
    with TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ.pop("MLFLOW_EXPERIMENT_NAME", None)
        os.environ |= {
            "BONES_CACHE": f"{folder}/cache",
            "MLFLOW_TRACKING_URI": f"sqlite:///{folder}/mlflow.db",
        }
        part()
