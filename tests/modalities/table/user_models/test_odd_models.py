"""Models as people really write them give their right values, or an error that names the cause."""

import threading
from collections import namedtuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from scipy.special import expit
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from torch.nn.utils import prune

import bones
from bones.support.runtime import seeded_torch
from tests.helpers.common import rng
from tests.library.by_definition import assert_right, brute_force

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")

TABLE = pd.DataFrame(rng(3).normal(size=(120, 3)), columns=list("uvw"))
SCORE, ROWS = TABLE["u"] * TABLE["v"] + TABLE["w"], TABLE.to_numpy()
X, BACKGROUND = ROWS[:2], ROWS[2:7]
BOOSTED = {"n_estimators": 6, "min_child_samples": 5, "verbose": -1, "n_jobs": 1}
CATBOOST = {"iterations": 6, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
Output = namedtuple("Output", "hidden logits")


def network(outputs=1, activation=nn.Tanh):
    with seeded_torch(rng()):
        return nn.Sequential(nn.Linear(3, 6), activation(), nn.Linear(6, outputs))


class Wrapped(nn.Module):
    def __init__(self, inner, after):
        super().__init__()
        self.inner, self.after = inner, after

    def forward(self, rows):
        return self.after(self.inner(rows))


def on_arrays(module):
    return lambda rows: module(torch.tensor(rows).float()).detach().numpy()


FORMS = {
    "squeezed": lambda out: out.squeeze(),
    "squeezed on the way": lambda out: out.squeeze().reshape(len(out.squeeze()), -1),
    "an extra axis": lambda out: out[:, None],
    "a dict": lambda out: {"hidden": out.repeat(1, 2), "logits": out},
    "a dict of one": lambda out: {"loss": None, "score": out},
    "a tuple": lambda out: (out, out.repeat(1, 4), None),
    "a list": lambda out: [out, out.repeat(1, 2)],
    "a named tuple": lambda out: Output(out.repeat(1, 4), out),
}


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("outputs", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_scores_are_found_in_whatever_is_returned(form, outputs, as_function):
    if as_function and form == "squeezed on the way":
        form = "squeezed"
    module = Wrapped(network(outputs), FORMS[form]).requires_grad_(False)
    model = (lambda rows: module(torch.tensor(rows).float())) if as_function else module
    for x, background in ((X, BACKGROUND), (X[:1], BACKGROUND[:1])):
        expected = brute_force(lambda rows: on_arrays(module.inner)(rows)[:, -1], x, background)
        assert_right(bones.explain(model, x, background, target=outputs - 1), expected)


def with_weight_norm(module):
    nn.utils.weight_norm(module[0])
    return module


def with_pruning(module):
    prune.l1_unstructured(module[0], "weight", 0.3)
    return module


def with_stored_activations(module):
    module.activations = [module(torch.ones(2, 3))]
    return module


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
@pytest.mark.parametrize(
    "change",
    [
        torch.jit.script,
        lambda module: torch.jit.trace(module, torch.ones(2, 3)),
        lambda module: torch.jit.freeze(torch.jit.script(module.eval())),
        with_weight_norm,
        with_pruning,
        with_stored_activations,
        lambda module: nn.Sequential(nn.utils.parametrizations.weight_norm(module[0]), *module[1:]),
    ],
)
def test_scripted_and_reparametrised_modules(change, activation):
    model = change(network(activation=activation))
    found = bones.compare(model, X, BACKGROUND, ["exact", "gradient_shap"])
    assert_right(found.reference, brute_force(on_arrays(model), X, BACKGROUND))
    assert not found.skipped and all(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_probabilities_in_half_precision(dtype):
    module, rows = nn.Sequential(network(4), nn.Softmax(1)).to(dtype), torch.tensor(ROWS[:40]).to(dtype)

    def second(mixed):
        return module(torch.tensor(mixed).to(dtype))[:, 1].double().detach().numpy()

    expected = brute_force(second, rows[:2].double().numpy(), rows[2:].double().numpy())
    for model in (module, lambda mixed: module(mixed)):
        found = bones.explain(model, rows[:2], rows[2:], target=1)
        assert found.output == "probability" and found.array == pytest.approx(expected, abs=2e-3)


def recurrent(flip):
    with seeded_torch(rng()):
        layer = nn.GRU(3, 1).requires_grad_(False)
    return Wrapped(nn.Identity(), lambda rows: layer(rows.flip(0))[0].flip(0) if flip else layer(rows)[0])


@pytest.mark.parametrize(
    "model",
    [
        recurrent(flip=False),
        recurrent(flip=True),
        lambda rows: rows[:, 0].cumsum(),
        lambda rows: rows[::-1, 0].cumsum()[::-1],
        lambda rows: rows[:, 0] + 0.01 * np.roll(rows[:, 1], 1),
        lambda rows: 1.7e9 + rows[:, 0] - rows[:, 0].mean(),
        lambda rows: np.round(200 + 3 * (rows[:, 0] - rows[:, 0].mean())),
        lambda rows: np.round(2400 + 9 * rows[:, 0] + np.arange(len(rows)) % 3) / 2,
        lambda rows: rows[:, 1] + (rows[:, 0] == rows[:, :1]).sum(1),
        lambda rows: 1e-9 * rows[:, 0].argsort().argsort(),
        lambda rows: rows[:, 0] + np.where(rows[:, 1] == X[1, 1], np.median(rows[:, 2]), 0),
    ],
)
def test_a_model_whose_rows_depend_on_each_other_is_refused(model):
    with pytest.raises(bones.BonesError, match="other rows"):
        bones.explain(model, X, BACKGROUND)


def test_a_model_that_fills_missing_cells_from_the_call_is_refused_wherever_they_are():
    rows = rng().normal(size=(700, 2))
    rows[650, 0] = np.nan
    with pytest.raises(bones.BonesError, match="other rows"):
        bones.explain(lambda each: np.nan_to_num(each[:, 0], nan=np.nanmean(each)), rows[:1], rows)


class TwoInputs(nn.Module):
    def forward(self, numbers, ids, mask=None):
        return numbers.sum(1) + ids.sum(1)


@pytest.mark.parametrize(
    "split",
    [
        lambda rows: (rows[:, :2], rows[:, 2:]),
        lambda rows: (rows, rows),
        lambda rows: [rows[:, :2], rows[:, 2:]],
        lambda rows: {"numbers": rows[:, :2], "ids": rows[:, 2:]},
        lambda rows: rows,
    ],
)
def test_two_inputs_are_refused_with_the_way_to_join_them(split):
    with pytest.raises(bones.BonesError, match="give a function that splits them"):
        bones.explain(TwoInputs(), split(torch.tensor(X)), split(torch.tensor(BACKGROUND)))


def locked():
    module = network()
    module.lock = threading.Lock()
    return module


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Wrapped(network(), lambda out: (out.repeat(1, 5), out)), "several outputs, of shapes"),
        (Wrapped(network(), lambda out: {"mean": out, "scale": out}), r"several outputs \(mean, scale\)"),
        (Wrapped(network(), lambda out: out.sum()), r"not \[rows\]"),
        (Wrapped(network(), lambda out: out if len(out) < 20 else out.view(7, 7)), "does not take the data"),
        (Wrapped(network(), lambda out: (out, -out)), "several outputs, of shapes"),
        (lambda rows: [expit(rows[:, :2]), expit(rows)], "several outputs, of shapes"),
        (lambda rows: ((rows[:, 0] > 0).astype(int), expit(rows)), "several outputs, of shapes"),
        (locked(), "cannot be copied"),
        (lambda rows: None, "a single NoneType"),
        (lambda rows: rows[:, :0], r"not \[rows\]"),
        (lambda rows: rows[:, 0] * 1j, "complex numbers"),
        (lambda rows: rows[:, : 1 + (len(rows) > 20)], r"1 output\(s\) for some rows, and 2 for others"),
        (lambda rows: [object()] * len(rows), "The model failed"),
        (LinearRegression, "is a class"),
        (LinearRegression(), "not fitted"),
        (lightgbm.LGBMClassifier(), "fit"),
        (xgboost.XGBClassifier(), "fit"),
    ],
)
def test_no_model_gives_a_traceback(model, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(model, X, rng().normal(size=(12, 3)), "exact")


@pytest.mark.parametrize("kind", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
@pytest.mark.parametrize(
    "names",
    [
        ["Fee (%)", "Fee ($)", "fee (%)"],
        ["x 1", "x (1)", "x+1"],
        pd.MultiIndex.from_tuples([("pay", "%"), ("pay", "$"), ("net tax", "")]),
    ],
)
def test_names_that_a_booster_rewrites(kind, names):
    if kind is lightgbm.LGBMRegressor and isinstance(names, pd.MultiIndex):
        names = ["pay  rate", "pay rate", "Pay rate"]  # It refuses the commas of a label with levels.
    table = TABLE.set_axis(names, axis=1)
    model = (kind(**BOOSTED) if kind is lightgbm.LGBMRegressor else kind(n_estimators=6)).fit(table, SCORE)
    found = bones.explain(model, table.iloc[:2, ::-1], table[2:7], "tree_shap")
    assert found.array[:, ::-1] == pytest.approx(brute_force(model.predict, table[:2], table[2:7]), abs=1e-5)


@pytest.mark.parametrize("explainer", ["auto", "exact", "kernelshap", "rowwise"])
@pytest.mark.parametrize("is_opaque", [False, True])
def test_infinite_cells_stay_apart_from_each_other_and_from_missing_ones(explainer, is_opaque):
    table = TABLE.assign(w=np.resize([np.inf, np.nan, -np.inf, 0.5, np.nan], 120))
    model = lightgbm.LGBMRegressor(**BOOSTED).fit(table, TABLE["u"] * np.resize([1, 2, 3, 4, 2], 120))
    found = bones.explain(
        (lambda r: model.predict(r)) if is_opaque else model, table[:3], table[3:9], explainer
    )
    assert_right(found, brute_force(model.predict, table[:3], table[3:9]))
    assert found.plot().axes and found.plot(0).axes


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("in_a_pipeline", [False, True])
def test_lightgbm_with_a_users_objective_is_explained_by_its_margin(classes, in_a_pipeline):
    def log_loss(labels, scores):
        wanted = labels if scores.ndim == 1 else np.eye(classes)[labels.astype(int)]
        return expit(scores) - wanted, expit(scores) * expit(-scores)

    model = lightgbm.LGBMClassifier(objective=log_loss, **BOOSTED)
    model = make_pipeline(StandardScaler(), model) if in_a_pipeline else model
    model.fit(ROWS, pd.qcut(SCORE, classes, labels=False))
    expected = brute_force(
        lambda rows: model.predict(rows, raw_score=True).reshape(len(rows), -1)[:, -1], X, BACKGROUND
    )
    for output in ("auto",) if in_a_pipeline else ("auto", "margin"):
        assert_right(bones.explain(model, X, BACKGROUND, output=output, target=classes - 1), expected)


@pytest.mark.parametrize("cell", [np.array, list])
def test_a_column_of_vectors_is_one_player(cell):
    table = TABLE.assign(w=[cell(row) for row in ROWS.round()])
    booster = catboost.CatBoostClassifier(embedding_features=["w"], **CATBOOST).fit(table, SCORE > 0)

    def function(rows):
        return rows["u"] * np.stack(rows["w"].tolist()).sum(1)

    for model, predict in ((booster, lambda rows: booster.predict_proba(rows)[:, 1]), (function, function)):
        found = bones.explain(model, table[:2], table[2:7])
        assert_right(found, brute_force(predict, table[:2], table[2:7]))
    assert found.plot().axes and found.plot(0).axes and "w" in found._repr_html_()


@pytest.mark.parametrize("output", ["auto", "margin"])
def test_a_linear_booster_has_the_values_of_its_coefficients(output):
    model = xgboost.XGBRegressor(booster="gblinear", n_estimators=9, n_jobs=1).fit(TABLE, SCORE)
    for each in (model, model.get_booster(), model.get_booster().predict):
        found = bones.explain(each, TABLE[:2], TABLE[2:7], output=output)
        assert_right(found, model.coef_ * (X - BACKGROUND.mean(0)))
