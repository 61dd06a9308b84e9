"""Whatever dies, nothing partial counts and nothing finished is lost."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import pytest
from mlflow import MlflowClient

from bones.tracking.store.store import Store
from tests.helpers.common import COMMAND, client_of, configured_problem, free_port, stored_arrays, stored_runs
from tests.helpers.pictures import TINY_VIT
from tests.helpers.processes import mlflow_server, started, struck

pytestmark = pytest.mark.slow

SAMPLED = ("-m", "explainer=permutation", "budget=16,32", "instances=7")
TRAINED = ("-m", "explainer=fastshap", "explainer.steps=4", "seed=0,1", "instances=7")
MOMENTS = {
    "creating the store": ("alembic.runtime.migration:HeadMaintainer.update_to_step", 9, SAMPLED),
    "building the cache": ("bones.support.tensor_files.save", 1, SAMPLED),
    "training": ("bones.models.training.loop:Learner._report_curves", 6, TRAINED),
    "logging": ("mlflow:MlflowClient.set_terminated", 2, SAMPLED),
}


def finished(folder):
    runs = [run for run in stored_runs(folder) if run.info.status == "FINISHED"]
    return [(run.info.run_name, run.data.metrics["l1"], run.data.metrics["p_l1"]) for run in runs]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name
)
@pytest.mark.parametrize("moment", MOMENTS)
def test_a_signal_and_then_resume(bones, workdir, empty_database, empty_cache, monkeypatch, moment, number):
    place, call, sweep = MOMENTS[moment]
    sweep = (*sweep, "blackbox.steps=20")
    assert bones(*sweep)[0] == 0
    undisturbed = finished(workdir)
    (workdir := workdir / "disturbed").mkdir()
    monkeypatch.chdir(workdir)
    shutil.rmtree(empty_cache / "reference")
    if moment != "creating the store":
        shutil.copy(empty_database, workdir)

    ran = struck(place, call, number, *sweep)
    assert ran.returncode in (128 + number, -number) and "Traceback" not in ran.stderr, ran.stderr
    first_job = int(moment in ("training", "logging"))
    assert len(finished(workdir) if (workdir / "mlflow.db").exists() else []) == first_job

    status, _, err = bones(*sweep, "resume=true")
    assert status == 0 and err.count("Already finished") == first_job
    assert ("kept on disk" in err) == (moment == "logging")
    assert finished(workdir) == undisturbed
    assert {run.info.status for run in stored_runs(workdir)} <= {"FINISHED", "KILLED"}
    assert not [*workdir.glob(".partial*"), *empty_cache.rglob(".partial*")]


def test_a_live_run_is_left_running_and_a_dead_one_is_not(workdir):
    with started("explainer=fastshap", "explainer.steps=100000") as process:
        while not stored_runs(workdir):
            assert process.poll() is None
            time.sleep(0.2)
        Store("bones").close_dead_runs()
        assert stored_runs(workdir)[0].info.status == "RUNNING"
        process.kill()
        process.communicate(timeout=60)  # The pipes close when its worker has ended too.
    Store("bones").close_dead_runs()
    assert stored_runs(workdir)[0].info.status == "KILLED"


def test_eight_jobs_start_at_once_on_an_empty_store_and_cache(tmp_path, empty_cache, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        jobs = [
            stack.enter_context(started(f"budget={budget}", "blackbox.steps=50"))
            for budget in range(16, 48, 4)
        ]
        said = "".join(job.communicate(timeout=900)[1] for job in jobs)
    assert [job.returncode for job in jobs] == [0] * 8, said
    assert said.count("Training the black box") == said.count("Computing the exact") == 1
    _, errors, scores = (np.array(column) for column in zip(*finished(tmp_path), strict=True))
    assert len(errors) == 8 and scores == pytest.approx(1 - (errors - errors.min()) / np.ptp(errors))


@pytest.mark.parametrize(
    ("place", "call"),
    [
        ("bones.explainers.neural.pool.draw_pairs", 3),
        ("bones.models.training.loop:Learner._report_curves", 12),
    ],
    ids=["labelling", "training"],
)
def test_image_training_goes_on_from_its_checkpoint_and_its_time_counts(
    bones, workdir, squares, monkeypatch, place, call
):
    job = (*squares, *TINY_VIT, "explainer=vit_shapley", "explainer.steps=20", "explainer.labelled_images=96")
    assert bones(*job, "tracking.experiment=whole")[0] == 0
    monkeypatch.setenv("BONES_CHECKPOINT_SECONDS", "0")
    assert struck(place, call, signal.SIGKILL, *job).returncode == -signal.SIGKILL
    monkeypatch.delenv("BONES_CHECKPOINT_SECONDS")
    monkeypatch.setattr(
        "bones.support.runtime.Stopwatch._now", lambda self: 0
    )  # So all the time is the dead job's.
    assert "from a checkpoint" in bones(*job, "resume=true")[2]

    client = client_of(workdir)
    (whole,), (_, resumed) = (
        client.search_runs([client.get_experiment_by_name("whole").experiment_id]),
        stored_runs(workdir),
    )
    assert stored_arrays(workdir, resumed)["values"] == pytest.approx(
        stored_arrays(workdir, whole)["values"], abs=1e-7
    )
    assert resumed.data.metrics["train_model_rows"] == whole.data.metrics["train_model_rows"]
    assert resumed.data.metrics["train_seconds"] > 0 and not list(workdir.rglob("*.checkpoints"))


def test_a_job_that_slurm_starts_again_keeps_its_checkpoints(bones, squares, monkeypatch):
    job = (*squares, *TINY_VIT, "explainer=vit_shapley", "explainer.steps=4", "explainer.labelled_images=64")
    monkeypatch.setenv("BONES_CHECKPOINT_SECONDS", "0")
    with monkeypatch.context() as patch:
        patch.setattr("bones.models.training.loop.Learner.on_train_end", lambda _: 1 / 0)
        assert bones(*job)[0] == 1
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    assert "from a checkpoint" in bones(*job)[2]


def test_fine_tuning_goes_on_to_the_same_weights(squares, workdir, tmp_path, monkeypatch, capsys):
    job = (*squares, *TINY_VIT, "blackbox.finetune_epochs=4", "reference.mode=none")
    whole = configured_problem(*job)
    monkeypatch.setenv("BONES_CACHE", str(tmp_path / "another"))
    monkeypatch.setenv("BONES_CHECKPOINT_SECONDS", "0")
    assert (
        struck("bones.models.training.loop:Learner._state", 4, signal.SIGKILL, *job).returncode
        == -signal.SIGKILL
    )
    assert configured_problem(*job).id == whole.id and "from a checkpoint" in capsys.readouterr().err


@pytest.mark.real_data
def test_credits_reference_goes_on_from_its_checkpoint(workdir, empty_cache, monkeypatch):
    from bones.problem import reference

    job = ("dataset=credit", "instances=3", "game.background=20", "blackbox.hidden=[8]", "blackbox.steps=20")
    monkeypatch.setenv("BONES_CHECKPOINT_SECONDS", "0")
    assert struck("bones.problem.reference._exact", 3, signal.SIGKILL, *job).returncode == -signal.SIGKILL
    computed, exact = [], reference._exact
    monkeypatch.setattr(reference, "_exact", lambda *given: computed.append(given[-1]) or exact(*given))
    problem = configured_problem(*job)
    assert computed == [slice(2, 3)]
    assert problem.reference.sum(1).numpy() == pytest.approx((problem.full - problem.empty).numpy(), abs=1e-6)


def test_a_server_serves_a_sweep_and_its_report_and_may_go_away(
    bones, workdir, tmp_path, empty_database, monkeypatch
):
    (tmp_path / "server").mkdir()
    shutil.copy(empty_database, tmp_path / "server")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{(port := free_port())}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    configured_problem("instances=7")
    with mlflow_server(tmp_path / "server", port) as server:
        ran = struck(
            "bones.models.training.loop:Learner._report_curves", 6, signal.SIGKILL, *TRAINED, victim=server
        )
    assert ran.returncode == 1 and "resume=true logs them" in ran.stderr and "Traceback" not in ran.stderr

    with mlflow_server(tmp_path / "server", port):
        monkeypatch.setattr("bones.cli.launch.job.run_experiment", pytest.fail)
        status, out, _ = bones(*TRAINED, "resume=true")
        assert status == 0 and f"These runs in MLflow: {uri}/#/" in out
        runs = MlflowClient(uri).search_runs(["1"], order_by=["start_time"])
        assert [run.info.status for run in runs] == ["FINISHED", "KILLED", "FINISHED"]
        assert len(MlflowClient(uri).get_metric_history(runs[2].info.run_id, "train_loss")) == 4
        status, out, _ = bones("report")
    assert status == 0 and "no stored arrays" not in out and list(workdir.glob("report/*/attributions.pdf"))
    assert len(list((tmp_path / "server/served").rglob("attributions.npz"))) == 2 and not stored_runs(workdir)


OWN_MOUNTS = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]


def can_mount():
    return bool(shutil.which("unshare")) and subprocess.run([*OWN_MOUNTS, "true"]).returncode == 0


@pytest.mark.skipif(not can_mount(), reason="needs a mount namespace")
@pytest.mark.parametrize(
    ("options", "what", "message"),
    [
        ("size=8k", "BONES_CACHE=disk", "No space left on device. BONES_CACHE moves the cache"),
        ("ro", "BONES_CACHE=disk", "Cannot write to disk/blackbox: Read-only file system"),
        ("size=64k", "cd disk;", "disk is full"),
        ("ro", "cd disk;", "Read-only file system: outputs"),
    ],
)
def test_a_full_disk_or_a_read_only_folder_gets_one_line(workdir, options, what, message):
    script = (
        f'mkdir disk && mount -t tmpfs -o {options} none disk && {what} "$0" blackbox.steps=5 instances=3'
    )
    ran = subprocess.run([*OWN_MOUNTS, "bash", "-c", script, *COMMAND], capture_output=True, text=True)
    assert ran.returncode == 1 and "Traceback" not in ran.stderr, ran.stderr
    assert message in ran.stderr.splitlines()[-1], ran.stderr


def test_a_truncated_cache_entry_and_a_deleted_experiment(bones, workdir, empty_cache):
    job = ("blackbox.steps=20", "instances=3")
    bones(*job)
    (entry,) = empty_cache.glob("reference/*.safetensors")
    entry.write_bytes(entry.read_bytes()[:50])
    assert (
        "building it again"
        in subprocess.run([*COMMAND, *job], capture_output=True, text=True, check=True).stderr
    )
    assert len(set(finished(workdir))) == 1
    client_of(workdir).delete_experiment("1")
    ran = subprocess.run([*COMMAND, *job], capture_output=True, text=True)
    assert ran.returncode == 1 and "was deleted" in ran.stderr and "Traceback" not in ran.stderr


def test_an_awkward_working_directory(tmp_path):
    (folder := tmp_path / "été 50%20? #1").mkdir()
    subprocess.run([*COMMAND, *SAMPLED], cwd=folder, check=True)
    out = subprocess.check_output([*COMMAND, "report"], cwd=folder, text=True)
    assert "permutation budget=32" in out and "no stored arrays" not in out
    assert (
        list(tmp_path.iterdir()) == [folder] and len(list(folder.glob("mlartifacts/*/artifacts/*.npz"))) == 2
    )
