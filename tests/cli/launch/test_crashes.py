"""A plug-in that crashes, exits or hangs costs its own job, and nothing outlives the command."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from bones.cli.launch.worker import Worker
from tests.helpers.common import COMMAND, stored_runs
from tests.helpers.processes import started

PLUG_IN = """
import ctypes, os, pathlib, sys, time
import bones
from hydra.core.hydra_config import HydraConfig

class Faulty(bones.Explainer):
    def __init__(self, fault="none"):
        self.fault = fault

    def explain(self, task, x, target, rng):
        pathlib.Path(HydraConfig.get().runtime.output_dir, "pid").write_text(str(os.getpid()))
        if self.fault == "segfault":
            ctypes.string_at(0)
        elif self.fault == "exit":
            sys.exit(0)
        elif self.fault == "hard_exit":
            os._exit(0)
        elif self.fault == "hang":
            time.sleep(3600)
        return x * 0
"""
BRIEF = ("explainer=faulty", "instances=2", "blackbox.steps=5", "tracking.summary=false")


@pytest.fixture(autouse=True)
def plug_in(workdir, forget_modules):
    (workdir / "explainer").mkdir()
    (workdir / "explainer/faulty.py").write_text(PLUG_IN)
    (workdir / "explainer/faulty.yaml").write_text("_target_: faulty.Faulty\nfault: none\n")


def outcomes(workdir):
    """The fault of each run, its status and its error."""
    runs = stored_runs(workdir)
    return [
        (run.data.params["explainer.fault"], run.info.status, run.data.tags.get("error", "")) for run in runs
    ]


def process_ids(workdir):
    files = sorted(workdir.glob("outputs/*/*/pid"), key=lambda file: int(file.parent.name))
    return [int(text) for file in files if (text := file.read_text())]


def test_sys_exit_fails_its_job_alone(bones, workdir):
    status, _, err = bones("-m", *BRIEF, "explainer.fault=exit,none")
    (_, failed, error), (_, finished, _) = outcomes(workdir)
    assert (status, failed, finished) == (1, "FAILED", "FINISHED")
    assert "sys.exit(0) was called in faulty.py, line 15" in error and error in " ".join(err.split())


@pytest.mark.slow
def test_a_sweep_outlives_every_kind_of_crash_and_starts_a_process_only_after_one(bones, workdir):
    bones(*BRIEF, "tracking.experiment=warm")
    sweep = [
        "-m",
        *BRIEF,
        "explainer.fault=segfault,exit,hard_exit,hang,none,other",
        "limits.job_minutes=0.2",
    ]
    ran = subprocess.run([*COMMAND, *sweep], capture_output=True, text=True, timeout=600)
    assert ran.returncode == 1 and "4 of 6 jobs failed" in ran.stderr and "Traceback" not in ran.stderr
    assert "faulty budget=128" in ran.stdout
    _, statuses, errors = zip(*outcomes(workdir), strict=True)
    assert statuses == ("FAILED",) * 4 + ("FINISHED",) * 2
    causes = ["SIGSEGV", "sys.exit(0)", "status 0", "limits.job_minutes=0.2"]
    assert all(cause in error and cause in ran.stderr for cause, error in zip(causes, errors, strict=False))
    for error, line in ((errors[0], 13), (errors[3], 19)):
        assert f'faulty.py", line {line}' in (workdir / re.search(r"\S+bones.log", error)[0]).read_text()
    first, second, third, fourth, fifth, sixth = process_ids(workdir)
    assert first != second == third != fourth != fifth == sixth


@pytest.mark.slow
@pytest.mark.parametrize("command", ["job", "check", "rerun"])
def test_a_process_that_ends_silently_never_passes_for_a_success(bones, workdir, command):
    arguments = {"job": BRIEF, "check": ("check", BRIEF[0])}.get(command)
    if command == "rerun":
        assert bones(*BRIEF)[0] == 0
        arguments = "rerun", stored_runs(workdir)[0].info.run_id
    # Only a job has Hydra's folder.
    (workdir / "explainer/faulty.py").write_text(re.sub(r".*write_text.*\n", "", PLUG_IN))
    ran = subprocess.run([*COMMAND, *arguments, "explainer.fault=hard_exit"], capture_output=True, text=True)
    assert (
        ran.returncode == 1 and "ended early, with status 0" in ran.stderr and "Traceback" not in ran.stderr
    )
    assert command != "job" or [status for _, status, _ in outcomes(workdir)] == ["FAILED"]


def test_a_password_in_a_url_is_neither_printed_nor_logged(bones, workdir, forget_modules):
    failing = PLUG_IN.replace("return x * 0", "raise ValueError(f'No answer from {self.fault}')")
    (workdir / "explainer/faulty.py").write_text(failing)
    status, out, err = bones("-m", *BRIEF, "explainer.fault='db://me:hush@host/a?token=hush'")
    told = [out, err, outcomes(workdir)[0][2], *(log.read_text() for log in workdir.rglob("bones.log"))]
    assert status == 1 and "No answer from db://host/a" in err and "Traceback" in told[-1]
    assert not [line for text in told for line in text.splitlines() if "hush" in line]
    (workdir / "explainer/faulty.py").write_text(PLUG_IN)
    forget_modules()
    status, out, _ = bones(*BRIEF, "explainer.fault='db://me:hush@host/a'")
    assert status == 0 and "faulty fault=db://me@host/a" in out


@pytest.mark.slow
def test_a_parallel_sweep_does_too_and_has_one_display(workdir):
    sweep = [*BRIEF, "hardware=parallel", "hardware.workers=2", "explainer.fault=segfault,none,other"]
    terminal = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm", "COLUMNS": "200"}
    ran = subprocess.run([*COMMAND, *sweep], capture_output=True, text=True, timeout=600, env=terminal)
    found = {fault: (status, "SIGSEGV" in error) for fault, status, error in outcomes(workdir)}
    assert found == {"segfault": ("FAILED", True), "none": ("FINISHED", False), "other": ("FINISHED", False)}
    assert ran.returncode == 1 and re.search(r"Jobs.*[12] of 3 done, about .* left", ran.stderr)
    assert "[2] monks faulty" in ran.stderr and "Explaining" not in ran.stderr


def is_alive(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def descendants(process_id):
    children = [
        int(each)
        for file in Path(f"/proc/{process_id}/task").glob("*/children")
        for each in file.read_text().split()
    ]
    return [*children, *(each for child in children for each in descendants(child))]


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="reads Linux's table of processes")
@pytest.mark.parametrize(
    ("workers", "number"), [(2, signal.SIGKILL), (1, signal.SIGKILL), (1, signal.SIGINT)], ids=str
)
def test_workers_end_with_the_command(workdir, workers, number):
    launcher = ("hardware=parallel", "hardware.workers=2") if workers > 1 else ("-m",)
    with started(*launcher, *BRIEF, "explainer.fault=hang", "seed=0,1") as process:
        while len(process_ids(workdir)) < workers:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.2)
        family = {*descendants(process.pid), *process_ids(workdir)}
        process.send_signal(number)
        process.communicate(timeout=120)  # Every process that is left holds the pipes open.
    deadline = time.monotonic() + 60
    while any(map(is_alive, family)):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    if number == signal.SIGINT:
        assert process.returncode == 130 and [status for _, status, _ in outcomes(workdir)] == ["KILLED"]


def test_a_worker_keeps_its_own_variables_and_needs_no_short_temporary_folder(tmp_path, monkeypatch):
    (folder := tmp_path / ("long" * 30)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    (worker := Worker()).call(exec, "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''")
    monkeypatch.setenv("LATER", "set")
    assert [worker.call(os.getenv, name) for name in ("CUDA_VISIBLE_DEVICES", "LATER")] == ["", "set"]
    with pytest.raises(ValueError, match="invalid literal") as raised:
        worker.call(int, "text")
    assert "Traceback" in raised.value.__notes__[0]
    worker.stop()
    assert not worker.is_running
