"""A neural explainer's run has an MLflow model that gives the run's values from raw rows."""

import json
import os
import re
import shutil
import sys
import tarfile
import zipfile
from contextlib import closing, nullcontext
from http.client import HTTPConnection

import joblib
import mlflow
import numpy as np
import pandas as pd
import pytest
import torch
from mlflow.exceptions import MlflowException
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from bones.cli.serving.user_files import without_paths
from bones.support.errors import BonesError
from bones.tracking.store.run import Run
from bones.tracking.store.store import Store
from tests.helpers.common import ROOT, client_of, free_port, stored_arrays, stored_runs
from tests.helpers.loans import loans
from tests.support.devices.simulated_gpu import simulated_gpu
from tests.tracking.released.stores import STORES
from tests.tracking.serving.servers import model_server

LOANS = "dataset=csv dataset.path=loans.csv dataset.target=default"
MONKS = "instances=2 reference.mode=none blackbox.steps=20"
SMALL = "instances=24 game.background=8 reference.mode=none"
FASTSHAP = "explainer=fastshap explainer.steps=5 explainer.pairs=2 explainer.width=8"
AMORTIZED = "explainer=amortized explainer.steps=5 explainer.labelled_rows=64 explainer.width=8"
PYTHON = "blackbox=python blackbox.model._target_=scoring.risk"
SCORING = """
import pandas as pd
from weighing.cities import WEIGHTS

def risk(rows):
    days = (pd.to_datetime(rows["opened"]) - pd.Timestamp("2021-01-01")).dt.days
    score = rows["amount"].fillna(0) / 1e4 + rows["city"].map(WEIGHTS).fillna(0)
    score += days / 900 - rows["age"] / 40
    return 1 / (1 + 2.0**-score)

def retrain():
    from database import PASSWORD
"""
OWN_EXPLAINERS = """
import bones

class Forgetful(bones.Explainer):
    family, uses_budget = "neural", False

    def fit(self, task, rng):
        self.mean = task.train.mean(0)

    def explain(self, task, x, target, rng):
        return x - self.mean

class Kept(Forgetful):
    def trained_state(self):
        return {"mean": self.mean}

    def restore_state(self, task, state):
        self.mean = state["mean"]
"""


@pytest.fixture
def table(workdir, monkeypatch, forget_modules):
    """The user's table as pandas reads it, beside their code."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{workdir}/mlflow.db")
    monkeypatch.setattr("bones.cli.launch.job.run_figure", lambda *_: b"\x89PNG")  # Drawing takes longest.
    monkeypatch.syspath_prepend(workdir)
    loans().to_csv("loans.csv", index=False)
    (workdir / "scoring.py").write_text(SCORING)
    (workdir / "weighing").mkdir()
    (workdir / "weighing/cities.py").write_text("WEIGHTS = {'Köln': 1.0, 'Graz': -2.0}", encoding="utf-8")
    return pd.read_csv("loans.csv")


@pytest.fixture
def job(bones, workdir, table):
    """Runs a job, and returns its run."""

    def run(arguments):
        status, _, err = bones(*arguments.split())
        assert status == 0, err
        return stored_runs(workdir)[-1]

    return run


def model_of(run):
    assert run.data.tags.get("no_model") is None
    return mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/explainer")


def folder_of(workdir, run):
    return workdir / "mlartifacts" / run.info.run_id / "artifacts/explainer"


def explained_rows(table, arrays):
    """Finds the run's instances in the file by their first two columns, which are numbers."""
    in_file, in_run = (np.nansum(rows[:, :2], axis=1) for rows in (table.iloc[:, :2].to_numpy(), arrays["x"]))
    return table.iloc[np.abs(in_file - in_run[:, None]).argmin(1)]


def monks_rows(arrays):
    return pd.DataFrame(arrays["x"].astype(int), columns=arrays["players"])


def save_pipeline(table):
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), ["city"]),
        ("passthrough", ["amount", "rate %", "age"]),
    )
    model = make_pipeline(encode, HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=5))
    joblib.dump(model.fit(table.drop(columns="default"), table["default"]), "pipeline.joblib")
    return model


@pytest.mark.parametrize(
    "arguments",
    [
        f"{FASTSHAP} blackbox.steps=20 game.groups={{who:[age,city]}} game.target_class=no",
        f"{FASTSHAP} blackbox.steps=20 game.removal=surrogate game.surrogate_steps=5 game.output=logit",
        f"{AMORTIZED} blackbox=gbt blackbox.trees=5 game.target=label game.output=margin",
        f"{FASTSHAP} blackbox=xgboost blackbox.trees=5 game.removal=baseline",
        f"{FASTSHAP} blackbox=forest blackbox.trees=3 dataset.target=age dataset.task=regression",
        f"{FASTSHAP} blackbox=file blackbox.path=pipeline.joblib",
        f"{FASTSHAP} {PYTHON} game.removal=baseline game.output={{_target_:log_probability.LogProbability}}",
        f"{PYTHON} explainer=fastshap_surrogate explainer.steps=5 explainer.surrogate_steps=5",
        f"{AMORTIZED} blackbox=file blackbox.path=pipeline.joblib game.removal=conditional",
    ],
    ids=[
        "groups",
        "surrogate",
        "labels",
        "baseline",
        "regression",
        "file",
        "own output",
        "own surrogate",
        "conditional",
    ],
)
def test_the_model_gives_the_runs_values_from_the_files_rows(job, workdir, table, arguments):
    if "pipeline" in arguments:
        save_pipeline(table)
    shutil.copy(ROOT / "docs/example/log_probability.py", workdir)
    run = job(f"{LOANS} {SMALL} {arguments}")
    arrays, model = stored_arrays(workdir, run), model_of(run)
    rows = explained_rows(table, arrays)
    values = model.predict(rows)
    assert list(values) == model.metadata.get_output_schema().input_names() == arrays["players"].tolist()
    assert values.index.equals(rows.index) and np.abs(arrays["values"]).max() > 1e-3
    np.testing.assert_allclose(values, arrays["values"], atol=1e-5)
    alone = model.predict(json.loads(rows[3:4].to_json(orient="records")))
    np.testing.assert_allclose(alone, arrays["values"][3:4], atol=1e-5)


def test_new_rows_add_up_to_the_users_own_model_for_the_class_that_is_asked(job, workdir, table):
    pipeline = save_pipeline(table)
    model = model_of(
        job(f"{LOANS} {SMALL} {FASTSHAP} blackbox=file blackbox.path=pipeline.joblib game.target=label")
    )
    rows = table[:6].assign(
        city=["Graz", None, *table["city"][2:6]], opened="2031-05-06", amount=[1e9, *[None] * 5]
    )
    rows["amount"] = rows["amount"].astype(float)
    probabilities = pipeline.predict_proba(rows)
    expected = {
        "yes": [1] * 6,
        "predicted": probabilities.argmax(1),
        "": (rows["default"] == "yes").astype(int),
    }
    for target, classes in expected.items():
        found = model.predict(rows, {"target": target, "details": True})
        assert found["(target)"].tolist() == pipeline.classes_[classes].tolist()
        total = found[list(table)[:-1]].sum(axis=1) + found["(base value)"]
        np.testing.assert_allclose(total, probabilities[range(6), classes], atol=1e-6)
    assert model.predict(rows[:0]).shape == (0, 5)
    refusals = {
        "Add the column 'default'": (rows.drop(columns="default"), {}),
        "'perhaps' does not name one of the classes, which are no, yes": (rows, {"target": "perhaps"}),
        "Column 'age' holds numbers, and a row has 'old'": (rows.assign(age="old"), {}),
        "missing inputs .'age'": (rows.drop(columns="age"), {}),
    }
    for message, request in refusals.items():
        with pytest.raises(MlflowException, match=message):
            model.predict(*request)


def test_details_have_the_runs_errors_and_the_rows_that_fell_back(job, workdir):
    run = job(f"{MONKS} {AMORTIZED} explainer.tolerance=0.05")
    arrays = stored_arrays(workdir, run)
    found = model_of(run).predict(monks_rows(arrays), {"details": True})
    assert arrays["fell_back"].any() and found["(fell back)"].tolist() == arrays["fell_back"].tolist()
    np.testing.assert_allclose(found[arrays["players"]], arrays["values"], atol=1e-5)
    np.testing.assert_allclose(found.filter(like="(standard error)"), arrays["standard_errors"], atol=1e-5)


@pytest.mark.parametrize(
    "setting", ["https://me:secret@host/model", "https://host/m?token=1", "/no/such/place"]
)
def test_no_credential_or_local_path_becomes_a_models_setting(setting):
    with pytest.raises(BonesError, match=r"blackbox\.model\.source"):
        without_paths({"model": {"source": [setting]}}, "blackbox", {})


def test_a_model_from_the_first_store_in_format_3_gives_its_runs_values(tmp_path):
    """Its run has this file's `LOANS` and `AMORTIZED`, with blackbox=gbt and 5 trees."""
    with tarfile.open(STORES / "format-3.tar.xz") as members:
        members.extractall(tmp_path, filter="data")
    (artifacts,) = (each.parent for each in tmp_path.glob("mlartifacts/*/artifacts/explainer"))
    with np.load(artifacts / "attributions.npz") as arrays:
        values = mlflow.pyfunc.load_model(artifacts / "explainer").predict(explained_rows(loans(), arrays))
        np.testing.assert_allclose(values, arrays["values"], atol=1e-5)


def test_a_run_on_a_gpu_is_served_on_the_cpu(job, workdir):
    with nullcontext() if torch.cuda.is_available() else simulated_gpu():
        run = job(f"{MONKS} {FASTSHAP} hardware=gpu game.removal=surrogate game.surrogate_steps=5")
    arrays = stored_arrays(workdir, run)
    np.testing.assert_allclose(model_of(run).predict(monks_rows(arrays)), arrays["values"], atol=1e-5)


def test_a_suites_run_serves_the_frozen_black_box(job, workdir):
    run = job(f"+experiment=suite suite=1 hydra.mode=RUN dataset=monks seed=0 budget=4d {FASTSHAP}")
    arrays = stored_arrays(workdir, run)
    values = model_of(run).predict(monks_rows(arrays))
    np.testing.assert_allclose(values, arrays["values"], atol=1e-5)


def test_an_onnx_file_is_copied_with_its_weights(tmp_path):
    for name in ("model.onnx", "model.onnx.data"):
        (tmp_path / name).write_text(name)
    without_paths({"path": str(tmp_path / "model.onnx")}, "blackbox", files := {})
    assert files == {"files/0/model.onnx": b"model.onnx", "files/0/model.onnx.data": b"model.onnx.data"}


def test_the_model_holds_the_users_code_and_nothing_else_of_this_machine(bones, table, workdir, tmp_path):
    (workdir / "database.py").write_text("PASSWORD = 'never imported'")
    (workdir / "uv.lock").write_text("")
    (workdir / "pyproject.toml").write_text("")
    printed = "".join(bones(*f"{LOANS} {SMALL} {FASTSHAP} {PYTHON}".split())[1:])
    assert "MLflow model holds your scoring.py, cities.py" in printed
    run = stored_runs(workdir)[-1]
    assert f'load_model("runs:/{run.info.run_id}/explainer")' in run.data.tags["mlflow.note.content"]
    assert json.loads(run.data.tags["mlflow.log-model.history"])[0]["artifact_path"] == "explainer"
    folder = folder_of(workdir, run)
    files = {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files.keys() == {
        *("MLmodel", "conda.yaml", "python_env.yaml", "requirements.txt"),
        *("data/run.bones", "code/scoring.py", "code/weighing/cities.py"),
    }
    with zipfile.ZipFile(folder / "data/run.bones") as archive:
        files |= {name: archive.read(name) for name in archive.namelist()}
    for local in (tmp_path, ROOT, sys.prefix, "loans.csv"):
        assert not [name for name, content in files.items() if os.fsencode(local) in content]
    lines = [line for line in files["requirements.txt"].decode().splitlines() if line[0] != "#"]
    assert f"numpy=={np.__version__}" in lines and not any(line.startswith("bones") for line in lines)


@pytest.mark.slow
def test_the_pages_command_serves_a_moved_store_without_the_data_or_the_code(
    job, workdir, table, tmp_path, empty_cache, monkeypatch
):
    run, port = job(f"{LOANS} {SMALL} {FASTSHAP} {PYTHON}"), free_port()
    arrays = stored_arrays(workdir, run)
    (moved := tmp_path / "moved").mkdir()
    monkeypatch.chdir(moved)
    for name in ("mlflow.db", "mlartifacts"):
        shutil.move(workdir / name, moved)
    for folder in (workdir, empty_cache):
        shutil.rmtree(folder, ignore_errors=True)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/mlflow.db")
    Store("bones")

    def answer(rows):
        body = f'{{"dataframe_split": {rows.to_json(orient="split")}}}'
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("POST", "/invocations", body.encode(), {"Content-Type": "application/json"})
            response = connection.getresponse()
            return response.status, json.load(response)

    command = re.search("mlflow models serve .*", run.data.tags["mlflow.note.content"])[0]
    with model_server(f"{command} --port {port}", moved, port):
        _, values = answer(explained_rows(table, arrays))
        status, refusal = answer(table[:1].assign(age="old"))
    np.testing.assert_allclose(pd.DataFrame(values["predictions"]), arrays["values"], atol=1e-5)
    assert status == 400 and "Column 'age' holds numbers" in refusal["message"]


def test_a_users_explainer_needs_a_state_and_the_code_of_its_run(job, workdir):
    (workdir / "explainer").mkdir()
    (workdir / "explainer/mine.py").write_text(OWN_EXPLAINERS)
    (workdir / "explainer/mine.yaml").write_text("_target_: mine.Kept")
    run = job(f"{MONKS} explainer=mine")
    arrays = stored_arrays(workdir, run)
    np.testing.assert_allclose(model_of(run).predict(monks_rows(arrays)), arrays["values"])
    sys.modules["mine"].Forgetful.explain = lambda self, task, x, target, rng: self.mean - x
    with pytest.raises(BonesError, match=r"does not give the values .* already imported mine"):
        model_of(run)
    run = job(f"{MONKS} explainer=mine explainer._target_=mine.Forgetful")
    assert run.data.tags["no_model"] == "Forgetful does not define trained_state and restore_state."


def test_loading_refuses_code_that_gives_other_outputs(job, workdir, forget_modules):
    run = job(f"{LOANS} {SMALL} {FASTSHAP} {PYTHON}")
    (folder_of(workdir, run) / "code/weighing/cities.py").write_text("WEIGHTS = {}")
    forget_modules()
    with pytest.raises(Exception, match="The black box is not the one that the run explained"):
        mlflow.pyfunc.load_model(str(folder_of(workdir, run)))


def test_a_file_in_the_settings_is_copied_on_request_and_any_other_is_a_reason(job, workdir, forget_modules):
    (workdir / "scale.txt").write_text("2")
    (workdir / "scaled.py").write_text(
        "from pathlib import Path\nfrom scoring import risk\n"
        "def load(file='scale.txt'):\n    scale = float(Path(file).read_text())\n"
        "    return lambda rows: risk(rows) ** scale\n"
    )
    scaled = f"{LOANS} {SMALL} {FASTSHAP} blackbox=python blackbox.model._target_=scaled.load"
    run = job(f"{scaled} +blackbox.model.file={workdir}/scale.txt")
    assert "tracking.model=with_files" in run.data.tags["no_model"] and not folder_of(workdir, run).exists()
    run = job(f"{scaled} +blackbox.model.file={workdir}/scale.txt tracking.model=with_files")
    assert model_of(run) and (folder_of(workdir, run) / "data/files/0/scale.txt").exists()
    run = job(scaled)
    assert run.info.status == "FINISHED" and not folder_of(workdir, run).exists()
    assert "No such file or directory: scale.txt" in run.data.tags["no_model"]
    assert run.data.tags["mlflow.note.content"].startswith("This run has no MLflow model. A copy of it fails")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (f"{FASTSHAP} game.removal={{_target_:gaussian_removal.Gaussian}}", "Your removal rule"),
        (f"{FASTSHAP} tracking.model=false", None),
        ("explainer=kernelshap", None),
    ],
)
def test_a_run_without_a_model_succeeds(job, workdir, arguments, reason):
    shutil.copy(ROOT / "docs/example/gaussian_removal.py", workdir)
    run = job(f"{MONKS} {arguments}")
    assert "values" in stored_arrays(workdir, run) and not folder_of(workdir, run).exists()
    assert reason in run.data.tags["no_model"] if reason else "mlflow.note.content" not in run.data.tags


def test_results_that_were_kept_on_disk_keep_their_model_and_no_export_holds_it(
    job, bones, workdir, monkeypatch
):
    def unreachable(*_):
        raise MlflowException("The store is down")

    arguments = f"{LOANS} {SMALL} {FASTSHAP} {PYTHON}"
    with monkeypatch.context() as patch:
        patch.setattr(Run, "log_results", unreachable)
        assert "resume=true logs them" in bones(*arguments.split())[2]
    monkeypatch.setattr("bones.cli.launch.job.run_experiment", unreachable)
    run = job(f"{arguments} resume=true")
    assert model_of(run) and run.info.run_id in run.data.tags["mlflow.note.content"]

    assert bones("export", "all.bones", "--with-data")[0] == 0
    with zipfile.ZipFile("all.bones", "a") as export:
        assert not [name for name in export.namelist() if "explainer" in name]
        assert b"mlflow." not in export.read(f"{run.info.run_id}/run.json")
        export.write(folder_of(workdir, run) / "MLmodel", f"{run.info.run_id}/explainer/MLmodel")
    assert bones("import", "all.bones", "--experiment", "theirs")[0] == 1
    assert bones("export", "honest.bones", "--with-data")[0] == 0
    assert bones("import", "honest.bones", "--experiment", "theirs")[0] == 0
    client = client_of(workdir)
    imported = client.search_runs([client.get_experiment_by_name("theirs").experiment_id])
    assert imported and not any(folder_of(workdir, each).exists() for each in imported)
