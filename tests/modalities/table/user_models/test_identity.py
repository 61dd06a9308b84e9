"""An edited model is never scored against the old model's reference."""

import importlib

import joblib
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bones.models.user_models.user_code import user_modules
from tests.helpers.common import configured_problem, marginal_shapley, rng

TABLE = pd.DataFrame(rng().normal(size=(40, 3)).round(3), columns=["a", "b", "y"])
SOURCE = """
from pathlib import Path

from sklearn.base import BaseEstimator, RegressorMixin

CONSTANT = {constant}


def predict(rows):
    bonus = CONSTANT * float(Path("bonus.txt").read_text())
    return {offset} + rows[:, 0] + bonus * ((rows[:, 0] == {a}) & (rows[:, 1] == {b}))


class Saved(RegressorMixin, BaseEstimator):
    def predict(self, rows):
        return predict(rows)
"""
DATA = ("dataset=csv", "dataset.path=t.csv", "dataset.target=y", "instances=3", "game.background=10")
PYTHON = ("blackbox=python", "blackbox.model._target_=mine.predict")


@pytest.mark.parametrize("offset", [0, 1.7e9])
@pytest.mark.parametrize("bears_on", ["a background row", "a mixed row"])
@pytest.mark.parametrize(
    "blackbox", [PYTHON, ("blackbox=file", "blackbox.path=m.pkl")], ids=["python", "pickle"]
)
def test_an_edit_that_shows_on_no_instance_is_a_new_problem(
    blackbox, bears_on, offset, tmp_path, monkeypatch, forget_modules, empty_cache
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    TABLE.to_csv("t.csv", index=False)

    def problem(constant, bonus, a=9, b=9):
        (tmp_path / "mine.py").write_text(SOURCE.format(constant=constant, offset=offset, a=a, b=b))
        (tmp_path / "bonus.txt").write_text(str(bonus))
        forget_modules()
        joblib.dump(importlib.import_module("mine").Saved(), "m.pkl")
        return configured_problem(*DATA, *blackbox)

    plan = problem(1, 1).plan
    cells = (
        (plan.x if bears_on == "a mixed row" else plan.background)[0, 0].item(),
        plan.background[0, 1].item(),
    )
    ids = []
    for constant, bonus in [(1, 1), (5, 1), (5, 2), (1, 1)]:
        built = problem(constant, bonus, *cells)
        expected = marginal_shapley(built.blackbox.model("value"), built.x, plan.background)[..., 0]
        torch.testing.assert_close(built.reference, expected, atol=1e-5, rtol=0)
        ids.append(built.id)
    assert len(set(ids)) == 3 and ids[0] == ids[3]


def test_a_pickle_of_the_libraries_own_classes_runs_no_code_of_the_users():
    model = make_pipeline(StandardScaler(), HistGradientBoostingRegressor(max_iter=2))
    assert user_modules(model.fit(TABLE[["a", "b"]], TABLE["y"])) == []
    model[0].callback = rng
    assert user_modules(model) == ["tests.helpers.common"]
