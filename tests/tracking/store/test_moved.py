import shutil
from pathlib import Path

import pytest
from mlflow import MlflowClient

from bones.tracking.store.artifacts import local_path
from bones.tracking.store.location import is_server, sqlite_path
from bones.tracking.store.opening import create_experiment
from tests.helpers.common import client_of, stored_runs

JOB = ("instances=3", "blackbox.steps=5")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def database_alone(old, new):
    new.mkdir()
    shutil.copy(old / "mlflow.db", new)


@pytest.mark.parametrize("take", [shutil.move, shutil.copytree, database_alone])
def test_everything_is_beside_the_database_in_use(bones, workdir, tmp_path, monkeypatch, take):
    bones(*JOB)
    before = files_in(workdir)
    take(workdir, new := tmp_path / "été 50%")
    monkeypatch.chdir(new)
    status, _, err = bones(*JOB, "seed=1")
    assert status == 0 and "moved or copied" in err and "moved or copied" not in bones(*JOB, "resume=true")[2]
    assert files_in(workdir) == ({} if take is shutil.move else before)
    shutil.rmtree(workdir, ignore_errors=True)
    client = MlflowClient(f"sqlite:///{new}/mlflow.db".replace("%", "%25"))
    runs = client.search_runs(["1"])
    assert len(runs) == 2
    for run in runs:  # MLflow's own client reads what its UI does.
        assert local_path(run.info.artifact_uri).is_relative_to(new)
        assert "attributions.npz" in [file.path for file in client.list_artifacts(run.info.run_id)]


def test_another_programs_experiment_is_left_alone(bones, workdir, tmp_path):
    client, place = client_of(workdir), (tmp_path / "disk/mlartifacts").as_uri()
    other = client.create_experiment("other", place, {"mlflow.experimentKind": "custom_model_development"})
    client.log_text(run := client.create_run(other).info.run_id, "theirs", "notes.txt")
    assert "moved" not in bones(*JOB)[2]
    assert (
        client.get_experiment(other).artifact_location == place
        and not (workdir / "mlartifacts" / run).exists()
    )


def test_files_that_are_out_of_reach_are_fetched_once_they_are_back(bones, workdir, tmp_path, monkeypatch):
    bones(*JOB)
    database_alone(workdir, new := tmp_path / "new")
    monkeypatch.chdir(new)
    workdir.rename(tmp_path / "unplugged")
    assert "no stored arrays" in bones("report")[1]
    (tmp_path / "unplugged").rename(workdir)
    assert "no stored arrays" not in bones("report")[1] and list(new.glob("mlartifacts/*/artifacts/*.npz"))


def test_a_run_that_lost_its_artifacts_is_made_again_by_resuming(bones, workdir):
    sweep = ("-m", *JOB, "explainer=kernelshap,permutation", "budget=32")
    bones(*sweep)
    shutil.rmtree(workdir / "mlartifacts" / stored_runs(workdir)[1].info.run_id)
    assert "command again with resume=true" in " ".join(bones("report")[1].split())
    _, out, err = bones(*sweep, "resume=true")
    assert err.count("Already finished") == err.count("runs again") == 1 and "no stored arrays" not in out
    assert "no stored arrays" not in bones("report")[1]
    assert bones(*sweep, "resume=true")[2].count("Already finished") == 2


def test_other_addresses(workdir, monkeypatch, capsys):
    assert sqlite_path("sqlite+pysqlite:////a/b.db?timeout=5") == Path("/a/b.db")
    assert (
        is_server("databricks")
        and is_server("databricks://profile")
        and not is_server("postgresql://db/runs")
    )
    monkeypatch.setattr("bones.tracking.store.opening.MlflowClient", lambda _: client_of(workdir))
    made = client_of(workdir).get_experiment(create_experiment("postgresql://db/runs", "bones"))
    assert (
        made.artifact_location == (workdir / "mlartifacts").as_uri()
        and "artifacts go to" in capsys.readouterr().err
    )


def test_a_new_database_is_closed_before_it_is_renamed(tmp_path, monkeypatch):
    """Windows renames no file that is open. Linux lists a process's open files."""
    handles, replace = [], Path.replace

    def counted(path, target):
        handles.append([each.resolve() for each in Path("/proc/self/fd").glob("*")].count(path))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", counted)
    create_experiment(f"sqlite:///{tmp_path}/first.db", "bones")
    assert handles == [0]
