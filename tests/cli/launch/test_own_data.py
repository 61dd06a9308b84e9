import shutil
import sys

import joblib
import lightgbm
import numpy as np
import pytest
import torch
import yaml
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from bones.modalities.table.columns import decoded_frame
from tests.helpers.common import client_of, configured_problem, marginal_shapley, stored_arrays, stored_runs
from tests.helpers.loans import loans

DATA = ("dataset=csv", "dataset.path=loans.csv", "dataset.target=default")
NUMBERS = ("dataset.drop=[amount,city,opened]", "instances=3")
MODELS = """
import torch

def risk(rows, scale=100):
    return rows["age"] / scale * (rows["city"] == "Köln")

class Net(torch.nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.layer = torch.nn.Linear(2, outputs)

    def forward(self, rows):
        return self.layer(rows)

def redness(images):
    return 9 * images.mean((2, 3)).flip(1)
"""


@pytest.fixture(autouse=True)
def files(workdir, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    monkeypatch.delitem(sys.modules, "my_models", raising=False)
    loans(60).to_csv(workdir / "loans.csv", index=False)
    (workdir / "my_models.py").write_text(MODELS, encoding="utf-8")


def test_one_command_compares_estimators_on_the_users_model(bones, workdir):
    table = loans(60)
    joblib.dump(DecisionTreeClassifier().fit(table[["amount", "age"]], table["default"]), "model.joblib")
    model = ("blackbox=file", "blackbox.path=model.joblib", "dataset.drop=['rate %',city,opened]")
    status, out, err = bones("-m", *DATA, *model, "explainer=kernelshap,odd_gp,deepshap")
    assert status == 0 and "loans.csv: model.joblib" in out and "Skipped deepshap" in out
    assert "instances=12 in place of 100" in err and "game.background=48 in place of 100" in err
    run = stored_runs(workdir)[0]
    assert (
        run.data.params.items()
        >= {"instances": "12", "game.background": "48", "inferred.encoding": "utf-8"}.items()
    )
    assert run.data.metrics["l1"] < 1e-9
    assert "exactly 0 or 1" in bones(*DATA, *model, "game.output=logit")[2]
    inferred = client_of(workdir).download_artifacts(run.info.run_id, "inferred.yaml", str(workdir))
    assert yaml.safe_load((workdir / inferred).read_text())["columns"]["amount"] == "number, 2 missing"
    assert "name it yourself" in bones("rerun", run.info.run_id)[2]
    assert bones("rerun", run.info.run_id, "blackbox.path=model.joblib")[0] == 0
    assert "more than the 12 validation rows" in bones(*DATA, *model, "instances=100")[2]


def test_a_pipeline_around_lightgbm_with_pandas_categories():
    table = loans(60)
    rows = table[["amount", "age", "city"]].astype({"city": "category"})
    booster = lightgbm.LGBMClassifier(
        n_estimators=5, min_child_samples=2, min_data_per_group=2, n_jobs=1, verbosity=-1
    )
    joblib.dump(model := make_pipeline(booster).fit(rows, table["default"]), "model.joblib")
    own = ("blackbox=file", "blackbox.path=model.joblib", "dataset.drop=['rate %',opened]")
    problem = configured_problem(
        *DATA, *own, "game.output=probability", "game.target_class='yes'", "game.background=6"
    )

    def predict(encoded):
        frame = decoded_frame(problem.plan.dataset.column_types, encoded.numpy())
        return torch.from_numpy(model.predict_proba(frame.astype({"city": rows["city"].dtype})))

    expected = marginal_shapley(predict, problem.x, problem.plan.background)[..., 1]
    assert problem.reference.numpy() == pytest.approx(expected.numpy(), abs=1e-6)
    assert expected[:, 2].abs().max() > 0.01


def test_moving_the_file_keeps_the_problem_and_editing_it_does_not(bones, workdir):
    shutil.copy("loans.csv", "moved.csv")
    (workdir / "edited.csv").write_text((workdir / "loans.csv").read_text().replace("2021", "2020", 1))
    assert bones("-m", *DATA, "dataset.path=loans.csv,edited.csv", "blackbox=gbt", "blackbox.trees=3")[0] == 0
    assert bones(*DATA, "dataset.path=moved.csv", "blackbox=gbt", "blackbox.trees=3")[0] == 0
    first, edited, moved = (run.data.tags["problem_id"] for run in stored_runs(workdir))
    assert first == moved != edited


def test_white_boxes_and_the_surrogate_cope_with_text_and_missing_cells(bones, workdir):
    assert (
        bones("-m", *DATA, "blackbox.steps=50", "explainer=deepshap,gradient_shap,dasp,monte_carlo")[0] == 0
    )
    assert bones(*DATA, "blackbox.steps=50", "game.removal=surrogate", "game.surrogate_steps=100")[0] == 0
    assert bones(*DATA, "blackbox.steps=50", "game.removal=baseline")[0] == 0
    deep, gradient, dasp, sampled, *others = stored_runs(workdir)
    norm = np.abs(stored_arrays(workdir, deep)["reference"]).sum(1).mean()
    assert deep.data.metrics["efficiency_gap"] < 1e-5 and "skipped" in dasp.data.tags
    assert all(run.data.metrics["l1"] < 0.4 * norm for run in (deep, gradient, sampled, *others))


def test_a_function_through_a_target(bones, workdir):
    function = ("blackbox=python", "blackbox.model._target_=my_models.risk")
    assert bones("-m", *DATA, *function, "+blackbox.model.scale=100,200", "game.target=label")[0] == 0
    first, second = (stored_arrays(workdir, run)["values"] for run in stored_runs(workdir))
    assert first == pytest.approx(2 * second) and (np.abs(first).max(0) > 1e-9).tolist() == [0, 0, 1, 1, 0]


def test_a_module_through_a_target_or_an_option_of_its_own(bones, workdir):
    torch.save({"layer.weight": torch.tensor([[0.0, 0.5]]), "layer.bias": torch.tensor([-20.0])}, "net.pt")
    module = ("blackbox=python", "blackbox.model._target_=my_models.Net", "+blackbox.model.outputs=1")
    assert (
        bones(*DATA, *NUMBERS, *module, "blackbox.path=net.pt", "game.output=logit", "explainer=deepshap")[0]
        == 0
    )
    arrays = stored_arrays(workdir, stored_runs(workdir)[0])
    expected = (arrays["x"] - arrays["background"].mean(0)) * [0, 0.5] * (2 * arrays["target"][:, None] - 1)
    assert arrays["values"] == pytest.approx(expected, abs=1e-4)
    (workdir / "blackbox").mkdir()
    (workdir / "blackbox/mine.yaml").write_text("_target_: my_models.Net\noutputs: 3")
    assert "has 3 classes, and the data 2" in bones(*DATA, *NUMBERS, "blackbox=mine")[2]


def test_a_function_of_images(bones, workdir, squares):
    function = (*squares, "blackbox=python", "blackbox.model._target_=my_models.redness", "instances=2")
    assert "blackbox.images" in bones(*function)[2]
    assert bones(*function, "++blackbox.images={size:24,mean:[0.5,0.5,0.5],std:[1,1,1]}")[0] == 0
    assert stored_runs(workdir)[0].data.metrics["blackbox_accuracy"] == 1


def test_a_missing_path_is_asked_for(bones):
    assert "dataset.path is required" in bones("dataset=csv")[2]
