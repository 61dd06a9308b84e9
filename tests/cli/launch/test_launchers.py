import os
import shutil
import signal
import socket
import subprocess
import time

import numpy as np
import pytest
import torch
from hydra._internal.config_loader_impl import ConfigLoaderImpl

from bones.cli.launch.launchers import check_slurm, threads_per_worker, worker_count, worker_slot
from bones.support.errors import BonesError
from bones.support.runtime import choose_device
from tests.helpers.common import COMMAND, ROOT, stored_arrays, stored_runs
from tests.helpers.processes import started

SWEEP = (
    "explainer=permutation,deepshap",
    "budget=16,32",
    "instances=7",
    "blackbox.steps=50",
    "tracking.summary=false",
)


def assert_equals_the_serial_sweep(bones, workdir, launcher):
    launched = {run.info.run_name: run for run in stored_runs(workdir)}
    assert [run.info.status for run in stored_runs(workdir)] == ["FINISHED"] * 3
    assert {(run.data.params["launcher"], run.data.params["threads"]) for run in launched.values()} == {
        (launcher, "1")
    }
    assert bones("-m", *SWEEP)[0] == 0
    for serial in stored_runs(workdir)[3:]:
        other = launched[serial.info.run_name]
        assert np.array_equal(*(stored_arrays(workdir, run)["values"] for run in (serial, other)))
        assert other.data.metrics["p_l1"] == serial.data.metrics["p_l1"]


@pytest.mark.slow
def test_parallel_equals_serial_and_builds_each_thing_once(bones, workdir, empty_cache, monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")
    ran = subprocess.run([*COMMAND, "hardware=parallel", *SWEEP], capture_output=True, text=True)
    assert ran.returncode == 0 and "permutation budget=32" in ran.stdout, ran.stderr
    assert [
        ran.stderr.count(each) for each in ("Training the black", "Computing the", "Already finished")
    ] == [1, 1, 1]
    shutil.rmtree(empty_cache)
    assert_equals_the_serial_sweep(bones, workdir, "joblib")


@pytest.mark.slow
def test_ending_a_parallel_sweep_leaves_no_run_open(workdir):
    with started(
        "hardware=parallel", "explainer=fastshap", "explainer.steps=100000", "seed=0,1,2"
    ) as process:
        while not stored_runs(workdir):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
        process.send_signal(signal.SIGTERM)
        process.communicate(timeout=120)
    assert process.returncode == 143 and {run.info.status for run in stored_runs(workdir)} == {"KILLED"}


@pytest.mark.slow
@pytest.mark.skipif(
    not shutil.which("sbatch") or os.geteuid() != 0, reason="needs Slurm's packages, and root"
)
def test_slurm_equals_serial(bones, workdir, empty_cache):
    asked = (
        "hardware=slurm",
        "hardware.partition=chosen",
        "hardware.time=17",
        "hardware.memory=3",
        "hardware.cpus=1",
    )
    script = '"$@" && scontrol show jobs'
    command = [ROOT / "tests/helpers/with-slurm", "bash", "-c", script, "-", *COMMAND, *asked, *SWEEP]
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert ran.returncode == 0 and "permutation budget=32" in ran.stdout, ran.stderr
    assert all(
        ran.stdout.count(each) == 4 for each in ("Partition=chosen", "TimeLimit=00:17:00", "MinMemoryNode=3G")
    )
    assert_equals_the_serial_sweep(bones, workdir, "submitit_slurm")


@pytest.mark.parametrize(
    ("nodes", "store", "is_refused"),
    [
        (f"echo {socket.gethostname()}", "sqlite:///mlflow.db", False),
        (f"echo {socket.gethostname()} another-node", "sqlite:///mlflow.db", True),
        ("exit 1", "sqlite:///mlflow.db", True),
        ("echo another-node", "http://127.0.0.1:1", False),
    ],
    ids=["this machine", "two nodes", "unknown nodes", "a server"],
)
def test_a_cluster_may_not_share_a_sqlite_file(tmp_path, monkeypatch, capsys, nodes, store, is_refused):
    for name in ("sbatch", "srun", "sinfo"):
        (tmp_path / name).write_text(f"#!/bin/sh\n{nodes}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", store)
    if is_refused:
        with pytest.raises(BonesError, match=r"SQLite file.*MLFLOW_TRACKING_URI"):
            check_slurm()
    else:
        check_slurm()
    assert ("Submitting" in capsys.readouterr().err) != is_refused


@pytest.mark.slow
def test_each_parallel_sweep_of_a_program_writes_to_its_own_store(
    bones, workdir, tmp_path, empty_database, monkeypatch
):
    from joblib import Parallel, delayed

    Parallel(2)(delayed(abs)(each) for each in range(2))  # The program's own workers predate the sweep.
    job = ("hardware=parallel", "hardware.workers=2", "instances=2", "blackbox.steps=5")
    for seed, folder in enumerate([workdir, tmp_path]):
        shutil.copy(empty_database, folder)
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{folder}/mlflow.db")
        assert bones(*job, f"seed={seed}")[0] == 0
    seeds = [[run.data.params["seed"] for run in stored_runs(folder)] for folder in (workdir, tmp_path)]
    assert seeds == [["0"], ["1"]]
    assert Parallel(2)(delayed(os.getenv)("BONES_SWEEP") for _ in range(2)) == [None, None]


def test_each_running_job_has_a_gpu_of_its_own(tmp_path, monkeypatch):
    chosen = []
    fakes = {"is_available": lambda: True, "device_count": lambda: 3, "set_device": chosen.append}
    for name, fake in (fakes | {"current_device": lambda: chosen[-1]}).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    monkeypatch.setattr("bones.support.gpu.gpu_names", lambda: ["A GPU"] * 3)
    for probe in ("driver_fault", "kernel_fault"):
        monkeypatch.setattr(f"bones.support.runtime.{probe}", lambda: None)
    monkeypatch.setattr("joblib.cpu_count", lambda: 16)
    assert (worker_count(None, "auto"), worker_count(None, "cpu"), threads_per_worker(3)) == (3, 16, 5)
    with worker_slot(tmp_path, 3) as first:
        with worker_slot(tmp_path, 3) as second:
            pass
        with worker_slot(tmp_path, 3) as third, worker_slot(tmp_path, 3) as fourth:
            devices = [choose_device("auto", slot).index for slot in (first, second, third, fourth)]
    assert devices == [0, 1, 1, 2]


def test_a_sweep_composes_each_job_once_and_one_more_beforehand(bones, monkeypatch):
    composed, compose = [], ConfigLoaderImpl.load_sweep_config
    monkeypatch.setattr(
        ConfigLoaderImpl,
        "load_sweep_config",
        lambda *given, **named: composed.append(1) or compose(*given, **named),
    )
    monkeypatch.setattr("bones.cli.launch.app.launched_job", lambda config: None)
    assert bones("-m", "seed=range(4)")[0] == 0 and len(composed) == 5
