"""Where a store's database and artifacts are, and who can reach them."""

import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mlflow.entities import Experiment
from sqlalchemy import make_url

from bones.support.errors import BonesError
from bones.support.urls import without_password
from bones.tracking.store.location import sqlite_path, sqlite_uri
from bones.tracking.store.opening import check_artifact_location
from bones.tracking.store.store import Store
from tests.helpers.common import free_port, stored_runs
from tests.helpers.processes import mlflow_server
from tests.tracking.sharing.exports import made_up, members_of, write_zip

SERVER, DATABASE = "http://127.0.0.1:1", "postgresql://db/runs"


@given(
    st.lists(st.sampled_from(["top 5", "%", "%25", "%3F", "?", "#", "é", "@", ":", "+"]), min_size=1).map(
        "".join
    )
)
def test_sqlalchemy_opens_the_database_that_we_name(name):
    """SQLAlchemy 2.0 does not unquote a path, so this needs 2.1."""
    path = Path("/runs").resolve() / name / "mlflow.db"
    assert Path(make_url(sqlite_uri(path)).database) == path == sqlite_path(sqlite_uri(path))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("postgresql://me:a/b@c@db:5432/runs", "postgresql://db:5432/runs"),
        ("mssql://db/runs?password=a", "mssql://db/runs"),
        ("see https://token@host/a and http://b:c@d.", "see https://host/a and http://d."),
        ("sqlite:///C:/me@work/mlflow.db",) * 2,
    ],
)
def test_credentials_are_removed_from_urls(text, shown):
    assert without_password(text) == shown


@pytest.mark.parametrize(
    ("uri", "location", "reads", "writes"),
    [
        (SERVER, "mlflow-artifacts:/1", True, True),
        (SERVER, "s3://bucket/1", True, True),
        (SERVER, "{here}/mlartifacts", True, False),
        (SERVER, "{here}/elsewhere/mlartifacts", False, False),
        (SERVER, "{here}/1", True, True),
        (SERVER, "{here}/elsewhere/1", False, False),
        (DATABASE, "{here}/mlartifacts", True, True),
        (DATABASE, "{here}/elsewhere/mlartifacts", False, False),
        ("sqlite:///mlflow.db", "{here}/elsewhere/mlartifacts", True, True),
        ("sqlite:///mlflow.db", "mlflow-artifacts:/1", True, False),
    ],
)
def test_artifacts_must_go_where_the_stores_other_users_find_them(tmp_path, uri, location, reads, writes):
    (tmp_path / "mlartifacts").mkdir()
    experiment = Experiment("1", "bones", location.format(here=tmp_path.as_uri()), "active")

    def is_allowed(is_writing):
        try:
            check_artifact_location(uri, experiment, is_writing)
        except BonesError:
            return False
        return True

    assert (is_allowed(False), is_allowed(True)) == (reads, writes)


@pytest.mark.slow
def test_an_experiment_made_on_sqlite_takes_no_runs_through_a_server(bones, workdir, monkeypatch):
    job = ("instances=3", "blackbox.steps=5")
    assert bones(*job)[0] == 0
    write_zip(workdir / "theirs.bones", members_of(made_up("a", 1)))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with mlflow_server(workdir, port := free_port()):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
        for command in (job, ("import", "theirs.bones")):
            assert "created without the server" in bones(*command)[2] and len(stored_runs(workdir)) == 1
        assert bones("export", "old.bones", "--with-data")[0] == 0
        assert bones("import", "old.bones", "--experiment", "served")[0] == 0
        shutil.rmtree(workdir / "mlartifacts")  # As on another machine.
        assert "created without the server" in bones("report")[2]
        assert (
            bones("export", "new.bones", "--experiment", "served")[2] == ""
            and len(Store("served").runs()) == 1
        )
