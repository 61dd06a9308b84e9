"""A shortcut gives the model's own values, or is not taken."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
import xgboost
from hypothesis import given
from hypothesis import strategies as st

import bones
from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.perceptron import PerceptronGame
from bones.models.model import Model
from tests.helpers.common import marginal_shapley, normal, perceptron, rng
from tests.library.by_definition import brute_force

ROWS = rng().normal(size=(300, 4))
X, BACKGROUND = ROWS[:3], ROWS[3:13]


def relative_errors(found, expected):
    return np.abs(np.asarray(found) - np.asarray(expected)).sum(1) / np.abs(np.asarray(expected)).sum(1)


def exact_and_expected(network, x, background, output="value"):
    model = Model(network, output)
    found = marginal_game(model, background, x=x).shapley_values(x)
    return found[..., 0], marginal_shapley(model, x, background)[..., 0]


@given(st.integers(0, 11), st.integers(-6, 6), st.integers(1, 6))
def test_a_network_at_any_distance_from_zero(offset, scale, rows):
    network = perceptron(4, 9, 1)
    network[-1].weight *= 10.0**scale
    network[-1].bias += 10.0 ** (scale + offset)
    found, expected = exact_and_expected(network, normal(2, 4), normal(rows, 4, seed=1))
    assert relative_errors(found, expected).max() < 2e-4


@given(st.integers(0, 10), st.integers(1, 6), st.sampled_from(["x", "background", "both"]), st.booleans())
def test_an_extreme_cell_anywhere_rounds_no_other_value_away(size, rows, where, has_small_weights):
    network, x, background = perceptron(5, 9, 1), normal(3, 5), normal(rows, 5, seed=1)
    if has_small_weights:
        network[0].weight /= 1e6
        network[0].bias /= 1e6
        network[2].weight *= 1e6
    for name, table in (("x", x), ("background", background)):
        table[-1, 0] = 10.0**size if where in (name, "both") else table[-1, 0]
    found, expected = exact_and_expected(network, x, background)
    assert relative_errors(found[:, 1:], expected[:, 1:]).max() < 1e-3


def test_an_extreme_cell_is_found_among_many_instances():
    x, model = normal(5000, 5), Model(perceptron(5, 9, 1), "value")
    assert isinstance(marginal_game(model, normal(9, 5, seed=1), x=x), PerceptronGame)
    x[4321, 2] = -1e9
    assert not isinstance(marginal_game(model, normal(9, 5, seed=1), x=x), PerceptronGame)


def test_tiny_probabilities_keep_their_digits():
    network = perceptron(4, 9, 2)
    network[-1].bias[1] += 25
    found, expected = exact_and_expected(network, normal(2, 4), normal(5, 4, seed=1), "probability")
    assert expected.abs().max() < 1e-7 and relative_errors(found, expected).max() < 1e-4


@pytest.mark.parametrize("offset", [0, 1e3, 1e5, 1e7, 1e8])
def test_xgboost_at_any_distance_from_zero(offset):
    model = xgboost.XGBRegressor(n_estimators=30, n_jobs=1).fit(ROWS, offset + ROWS @ [100, 30, 0, 5])
    found = bones.explain(model, X, BACKGROUND)
    assert relative_errors(found.values, brute_force(model.predict, X, BACKGROUND)).max() < 2e-4
    assert ("leaves" in found.reason) == (offset < 1e5)


def test_a_huge_leaf_that_the_game_never_reaches_hides_no_rounding():
    labels = ROWS @ [1, 2, 0, 1] + 1e8 * (ROWS[:, 2] > 2.2)
    model = xgboost.XGBRegressor(n_estimators=80, n_jobs=1).fit(ROWS, labels)
    x = np.r_[X, [[0, 0, 3, 0]]]
    found = bones.explain(model, x, BACKGROUND)
    assert relative_errors(found.values, brute_force(model.predict, x, BACKGROUND)).max() < 2e-4


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_the_margin_of_lightgbms_forest_is_what_its_predictions_follow_from(classes):
    settings = {
        "boosting_type": "rf",
        "subsample": 0.6,
        "subsample_freq": 1,
        "n_estimators": 7,
        "verbose": -1,
    }
    score = ROWS[:, 0] + ROWS[:, 1] * ROWS[:, 2]
    kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
    model = kind(**settings).fit(ROWS, pd.qcut(score, classes, labels=False) if classes else score)

    def margin(rows):
        if not classes:
            return model.predict(rows)
        logs = np.log(model.predict_proba(rows))
        return logs[:, 1] - logs[:, 0]

    def values(target):
        return bones.explain(model, X, BACKGROUND, "tree_shap", output="margin", target=target).array

    found = values(1) - values(0) if classes == 3 else values(int(classes > 0))
    assert found == pytest.approx(brute_force(margin, X, BACKGROUND), abs=1e-9)


def test_xgboost_keeps_its_closed_form_on_categories_beyond_ascii():
    table = pd.DataFrame(
        {"size": ROWS[:, 0], "city": pd.Categorical(["Zürich", "Köln", "Bern", "東京"] * 75)}
    )
    model = xgboost.XGBRegressor(n_estimators=9, enable_categorical=True, n_jobs=1)
    model.fit(table, table["size"] * table["city"].cat.codes)
    found = bones.explain(model, table[:3], table[3:9], "tree_shap")
    assert found.array == pytest.approx(brute_force(model.predict, table[:3], table[3:9]), abs=1e-5)


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_a_part_of_the_background_is_the_game_on_those_rows(output):
    model, x, background = Model(perceptron(5, 9, 2), output), normal(2, 5), normal(6, 5, seed=1)
    part = marginal_game(model, background).with_components(torch.tensor([4, 1]))
    expected = marginal_shapley(model, x, background[[4, 1]])
    torch.testing.assert_close(part.shapley_values(x), expected, atol=1e-6, rtol=0)
    keep = torch.zeros(2, 9, 5, dtype=torch.bool)
    torch.testing.assert_close(part(x, keep)[:, 0], part.ends(x)[0], atol=1e-6, rtol=0)


def test_a_wide_xgboost_model_of_air_pressure_keeps_its_closed_form():
    rows = rng().normal(size=(500, 20))
    model = xgboost.XGBRegressor(n_estimators=300, n_jobs=1).fit(
        rows, 1013 + 5 * rows[:, 0] + rows[:, 1:].sum(1)
    )
    found = bones.explain(model, rows[:9], rows[9:60], "tree_shap")
    totals = model.predict(rows[:9]) - model.predict(rows[9:60]).mean(dtype=float)
    assert found.array.sum(1) == pytest.approx(totals, abs=0.005)
