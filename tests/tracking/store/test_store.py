import os
import subprocess
import sys

import pytest

from bones.support.errors import BonesError
from bones.tracking.store.store import Store
from tests.helpers.common import stored_runs
from tests.tracking.sharing.exports import made_up

pytestmark = pytest.mark.usefixtures("workdir")


def record(store, method, l1, problem="p"):
    with store.start_run(method, made_up(method, l1, problem_id=problem)["tags"]) as run:
        store.client.log_param(run.id, "seed", 0)
        run.log_metrics({"l1": l1})
    store.refresh_scores(problem)
    return run.id


def scores(folder):
    return [run.data.metrics["p_l1"] for run in stored_runs(folder)]


def test_each_run_rewrites_p_on_its_own_problem_only(workdir):
    store = Store("bones")
    record(store, "elsewhere", 100, problem="q")
    record(store, "b", 2)
    assert scores(workdir) == [1, 1]
    record(store, "a", 1)
    assert scores(workdir) == [1, 0, 1]
    worst = record(store, "c", 5)
    assert scores(workdir) == [1, 0.75, 1, 0]
    store.client.delete_run(worst)
    store.refresh_scores("p")
    assert scores(workdir) == [1, 0, 1]


@pytest.mark.parametrize(
    ("error", "status"), [(ValueError, "FAILED"), (KeyboardInterrupt, "KILLED"), (SystemExit, "KILLED")]
)
def test_a_run_that_does_not_end_well_is_not_finished(workdir, error, status):
    with pytest.raises(error), Store("bones").start_run("name", {}):
        raise error
    assert [run.info.status for run in stored_runs(workdir)] == [status]


def test_a_deleted_experiment_is_explained():
    store = Store("bones")
    store.client.delete_experiment(store.experiment_id)
    with pytest.raises(BonesError, match=r"was deleted.*tracking\.experiment"):
        Store("bones")


def test_a_file_that_is_no_database_is_named_and_kept(tmp_path, monkeypatch):
    (tmp_path / "other.db").write_text("my notes" * 100)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/other.db")
    with pytest.raises(BonesError, match=r"Cannot open the MLflow store.*other\.db"):
        Store("bones")
    assert (tmp_path / "other.db").read_text() == "my notes" * 100


@pytest.mark.parametrize(
    ("chosen", "expected"), [({}, "true"), ({"MLFLOW_DISABLE_TELEMETRY": "false"}, "false")]
)
def test_telemetry_is_off_unless_the_user_turns_it_on(chosen, expected):
    """The package sets the variable without importing MLflow, so nothing is sent either way."""
    environment = {
        key: value for key, value in os.environ.items() if key != "MLFLOW_DISABLE_TELEMETRY"
    } | chosen
    script = "import os, sys, bones.tracking\n"
    script += "print(os.environ['MLFLOW_DISABLE_TELEMETRY'], 'mlflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True).split() == [
        expected,
        "False",
    ]
