"""Which output each row explains, and in which order the model gets its columns."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import LinearSVC
from torch import nn

import bones
from tests.helpers.common import perceptron, rng
from tests.library.by_definition import assert_right, brute_force

TABLE = pd.DataFrame(rng().normal(size=(80, 3)), columns=list("abc"))
X, BACKGROUND, IS_HIGH = TABLE[TABLE["a"].abs() > 0.3][:8], TABLE[10:15], TABLE["a"] > 0
LOGISTIC = LogisticRegression().fit(TABLE, IS_HIGH)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (LOGISTIC, {}),
        (LOGISTIC, {"output": "logit"}),
        (LinearSVC().fit(TABLE, IS_HIGH), {}),
        (lightgbm.LGBMClassifier(n_estimators=5, verbose=-1).fit(TABLE, IS_HIGH), {"output": "margin"}),
        (lambda rows: LOGISTIC.predict_proba(rows), {}),
        (lambda rows: rows["a"], {"output": "probability"}),
    ],
)
def test_two_classes_explain_the_second_unless_the_predicted_one_is_asked_for(model, options):
    second = bones.explain(model, X, BACKGROUND, **options)
    assert (second.target == 1).all() and second.values["a"].corr(X["a"]) > 0.7
    predicted = bones.explain(model, X, BACKGROUND, target="predicted", **options)
    assert predicted.target.tolist() == IS_HIGH[X.index].tolist()
    assert_right(predicted, second.array * np.where(IS_HIGH[X.index], 1, -1)[:, None])
    assert (bones.compare(model, X, BACKGROUND, ["exact"], **options).reference.target == 1).all()


def test_more_classes_explain_each_rows_prediction():
    model = LogisticRegression().fit(TABLE, TABLE.to_numpy().argmax(1))
    assert bones.explain(model, X, BACKGROUND).full == pytest.approx(model.predict_proba(X).max(1))


@pytest.mark.parametrize(
    ("classes", "target", "index"),
    [
        ([1, 2], 1, None),
        ([1.0, 2.0], np.int64(1), None),
        (["1", "2"], 1, None),
        ([-1, 0, 1], 0, None),
        ([1, 2, 3], [1, 2] * 4, None),
        ([1, 2], 2, 1),
        ([1, 2], 0, 0),
        ([1, 2], "1", 0),
        ([1.0, 2.0], "1.0", 0),
        ([-1, 1], 1, 1),
        ([-1, 1], -1, 0),
        ([10, 20, 30], 1, 1),
        ([10, 20, 30], torch.tensor([30] * 8), 2),
        ([False, True], True, 1),
    ],
)
def test_a_whole_number_is_refused_if_it_could_mean_two_outputs(classes, target, index):
    model = LogisticRegression().fit(
        TABLE, np.array(classes)[pd.qcut(TABLE["a"], len(classes), labels=False)]
    )
    if index is None:
        with pytest.raises(bones.BonesError, match=r"could be the class .*, or the position of the class"):
            bones.explain(model, X, BACKGROUND, target=target)
    else:
        found = bones.explain(model, X, BACKGROUND, target=target)
        assert found.full == pytest.approx(model.predict_proba(X)[:, index])


@pytest.mark.parametrize("target", [None, "predicted"])
@pytest.mark.parametrize(
    "model",
    [
        LinearRegression().fit(TABLE, TABLE[["a", "b"]]),
        MultiOutputClassifier(LogisticRegression()).fit(TABLE, TABLE[["a", "b"]] > 0),
    ],
)
def test_unrelated_outputs_need_a_target(model, target):
    with pytest.raises(
        bones.BonesError, match=r"2 outputs .* are unrelated quantities. Pick one with target="
    ):
        bones.explain(model, X, BACKGROUND, target=target)


@pytest.mark.parametrize("model", [perceptron(3, 8, 3), lambda rows: rows.to_numpy() * 5])
def test_outputs_that_may_be_logits_need_a_word_from_the_user(model):
    with pytest.raises(bones.BonesError, match=r"may be unrelated.*target=.*returns='logits'"):
        bones.explain(model, X, BACKGROUND)
    largest = np.asarray(model(torch.tensor(X.to_numpy()) if isinstance(model, nn.Module) else X)).argmax(1)
    for options in ({"returns": "logits"}, {"target": "predicted"}, {"output": "probability"}):
        assert bones.explain(model, X, BACKGROUND, **options).target.tolist() == largest.tolist()


def test_two_logits_and_log_probabilities_of_a_network_are_classes():
    assert (bones.explain(perceptron(3, 8, 2), X, BACKGROUND).target == 1).all()
    network = nn.Sequential(perceptron(3, 8, 3), nn.LogSoftmax(1))
    assert bones.explain(network, X, BACKGROUND).full == pytest.approx(
        network(torch.tensor(X.values)).amax(1)
    )


BOOSTER = lightgbm.LGBMRegressor(n_estimators=5, min_child_samples=3, verbose=-1).fit(TABLE, TABLE["a"])


@pytest.mark.parametrize(
    "model",
    [
        lambda rows: BOOSTER.predict(rows),
        lambda rows: rows[:, 0],
        LinearRegression().fit(TABLE.to_numpy(), TABLE["a"]),
        perceptron(3, 8, 1),
    ],
)
def test_tables_in_two_orders_are_refused_if_the_order_matters(model):
    turned = TABLE[list("cab")]
    for x, background, train in [
        (turned[:2], BACKGROUND, None),
        (X, turned, None),
        (turned.iloc[0], BACKGROUND, None),
        (X, BACKGROUND, turned),
    ]:
        with pytest.raises(bones.BonesError, match=r"in the order .* depend on the order"):
            bones.explain(model, x, background, train=train)
    row = bones.explain(model, X.iloc[0, ::-1].to_dict(), BACKGROUND)
    assert_right(row, bones.explain(model, X[:1], BACKGROUND).array)


@pytest.mark.parametrize("model", [BOOSTER, lambda rows: rows["a"] * rows["b"]])
def test_a_model_that_goes_by_names_takes_any_order(model):
    found = bones.explain(model, X[list("cab")], BACKGROUND).values[list("abc")]
    assert found.to_numpy() == pytest.approx(brute_force(getattr(model, "predict", model), X, BACKGROUND))
