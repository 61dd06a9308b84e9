"""A confident classifier's logit comes from its scores, and is never made from a probability of 0 or 1."""

import catboost
import lightgbm
import numpy as np
import pytest
import torch
import xgboost
from scipy.special import expit, logit, logsumexp
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import bones
from tests.helpers.common import Function, perceptron, rng
from tests.library.by_definition import assert_right, brute_force

ROWS = rng().normal(size=(200, 3))
SCORE = ROWS @ [3, 1, 0.5]
TWO, THREE = (SCORE > 0).astype(int), np.digitize(SCORE, [-1.5, 1.5])
X, BACKGROUND = 40 * ROWS[:2], np.r_[ROWS[2:6], 40 * ROWS[6:8]]
SURE = {"n_estimators": 60, "learning_rate": 1, "min_child_weight": 0, "reg_lambda": 0, "n_jobs": 1}


def second_against_the_rest(scores):
    return scores[:, 1] - logsumexp(np.delete(scores, 1, axis=1), axis=1)


def last_layer(model, rows):
    return (
        np.maximum(rows @ model.coefs_[0] + model.intercepts_[0], 0) @ model.coefs_[1] + model.intercepts_[1]
    )


def scaled(final):
    return make_pipeline(StandardScaler(), final)


# Each has the model, its labels, and the second class's log-odds as a user would compute them.
MODELS = {
    "logistic": (LogisticRegression(), TWO, lambda m, r: m.decision_function(r)),
    "three classes": (
        LogisticRegression(),
        THREE,
        lambda m, r: second_against_the_rest(m.decision_function(r)),
    ),
    "search": (
        GridSearchCV(scaled(LogisticRegression()), {}, cv=2),
        TWO,
        lambda m, r: m.decision_function(r),
    ),
    "labels": (
        OneVsRestClassifier(LogisticRegression()),
        np.c_[THREE > 1, TWO],
        lambda m, r: m.decision_function(r)[:, 1],
    ),
    "bayes": (GaussianNB(), THREE, lambda m, r: second_against_the_rest(m.predict_joint_log_proba(r))),
    "perceptron": (MLPClassifier([6], solver="lbfgs", random_state=0), TWO, last_layer),
    "lightgbm": (
        lightgbm.LGBMClassifier(**SURE, sigmoid=2, verbose=-1),
        TWO,
        lambda m, r: 2 * m.predict(r, raw_score=True),
    ),
    "xgboost in a pipeline": (
        scaled(xgboost.XGBClassifier(**SURE)),
        TWO,
        lambda m, r: m.predict(r, output_margin=True),
    ),
    "xgboost on three": (
        xgboost.XGBClassifier(**SURE),
        THREE,
        lambda m, r: second_against_the_rest(m.predict(r, output_margin=True)),
    ),
    "catboost": (
        catboost.CatBoostClassifier(60, 1, 3, 0, verbose=0, allow_writing_files=False, thread_count=1),
        TWO,
        lambda m, r: m.predict(r, prediction_type="RawFormulaVal"),
    ),
    "exponential loss": (
        GradientBoostingClassifier(loss="exponential", learning_rate=1, random_state=0),
        TWO,
        lambda m, r: 2 * m.decision_function(r),
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_logit_is_the_models_own(name):
    model, labels, log_odds = MODELS[name]
    model.fit(ROWS, labels)
    assert np.abs(log_odds(model, np.r_[X, BACKGROUND])).max() > logit(1 - 1e-6)
    found = bones.explain(model, X, BACKGROUND, output="logit", target=1)
    assert_right(found, brute_force(lambda rows: log_odds(model, rows), X, BACKGROUND))


@pytest.mark.parametrize("explainer", ["exact", "deepshap"])
@pytest.mark.parametrize(
    ("width", "last"), [(1, nn.Sigmoid()), (3, nn.Softmax(1)), (1, Function(lambda out: out.sigmoid()))]
)
def test_a_network_is_read_before_its_last_activation(width, last, explainer):
    network = perceptron(3, 8, width).float()

    def log_odds(rows):
        scores = network(torch.tensor(rows).float()).double().numpy()
        return scores if width == 1 else second_against_the_rest(scores)

    found = bones.explain(nn.Sequential(network, last), X, BACKGROUND, explainer, output="logit", target=1)
    expected = brute_force(log_odds, X, BACKGROUND)
    assert found.array.sum(1) == pytest.approx(expected.sum(1), rel=1e-4)
    if explainer == "exact":
        assert_right(found, expected)


def test_a_functions_probabilities_are_not_clipped():
    def model(rows):
        return expit(np.c_[-100 * rows[:, 0], 100 * rows[:, 0]])

    found = bones.explain(model, [[1.0, 1.0]], [[-2.0, 0.0]], output="logit")
    assert found.array[0] == pytest.approx([300, 0])


def test_scores_that_do_not_give_the_probabilities_are_passed_over():
    class Calibrated(LogisticRegression):
        def predict_proba(self, rows):
            return 0.1 + 0.8 * super().predict_proba(rows)

    model = Calibrated().fit(ROWS, TWO)
    expected = brute_force(lambda rows: logit(model.predict_proba(rows)[:, 1]), X, BACKGROUND)
    assert_right(bones.explain(model, X, BACKGROUND, output="logit"), expected)


@pytest.mark.parametrize(
    "model",
    [
        RandomForestClassifier(5, random_state=0).fit(ROWS, TWO),
        lambda rows: expit(100 * rows[:, 0]),
        lambda rows: np.where((rows[:, 0] == X[0, 0]) & (rows[:, 1] == BACKGROUND[0, 1]), 0, 0.3),
        lambda rows: expit(15.5 * (rows[:, 0] == X[0, 0])).astype(np.float32),
    ],
    ids=["forest", "function", "only a mixed row", "nearly 1 in float32"],
)
def test_a_probability_of_0_or_1_alone_is_refused(model):
    with pytest.raises(bones.BonesError, match=r'exactly 0 or 1.*output="probability"'):
        bones.explain(model, X, BACKGROUND, output="logit")


def test_a_boosters_scores_come_from_its_trees_without_a_search(monkeypatch):
    monkeypatch.delattr("bones.modalities.table.user_models.adapter.with_scores")
    model = xgboost.XGBClassifier(n_estimators=5, n_jobs=1).fit(ROWS, TWO)
    found = bones.explain(model, X, BACKGROUND, "exact", output="logit")
    assert found.full == pytest.approx(model.predict(X, output_margin=True), abs=1e-5)
