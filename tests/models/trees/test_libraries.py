"""Each library's trees, against the same model as an opaque function and against shap."""

from functools import cache, partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from sklearn import ensemble, linear_model, tree

import bones
from bones.models.trees.readers import boosters
from bones.models.trees.readers.scikit_learn import ForestReader
from tests.helpers.common import rng

_draw = rng()
NUMBERS = pd.DataFrame(
    {
        "real": _draw.normal(size=500),
        "whole": _draw.integers(-2, 6, 500) + 2,
        "single": _draw.normal(size=500).astype(np.float32),
        "flag": _draw.random(500) < 0.5,
        "signed": _draw.normal(size=500).round(),
    }
)
GAPS = NUMBERS.assign(real=NUMBERS["real"].mask(_draw.random(500) < 0.2))
WORDS = GAPS.assign(
    word=pd.Categorical(_draw.choice(list("uvwxyz"), 500), categories=list("zxyvwu")),
    grade=pd.Categorical(_draw.choice([10, 30, 20], 500)),
)[["real", "word", "whole", "single", "grade", "flag", "signed"]]
WORDS_AND_GAPS = WORDS.assign(word=WORDS["word"].mask(_draw.random(500) < 0.1))
_score = GAPS["real"].fillna(2) + 0.3 * GAPS["whole"] * GAPS["single"] + GAPS["flag"]
_score += 2 * WORDS["word"].isin(["z", "v"]) + (WORDS["grade"] == 30) * GAPS["signed"]
TARGETS = {"regression": _score, "two": (_score > 1).astype(int), "three": pd.qcut(_score, 3, labels=False)}
CATBOOST = {"iterations": 15, "depth": 3, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
CODED = {"cat_features": ["word", "grade", "whole"], "one_hot_max_size": 3}
MODELS = {
    "tree": (tree, "DecisionTree", {"random_state": 0}, GAPS),
    "forest": (ensemble, "RandomForest", {"n_estimators": 5, "random_state": 0}, GAPS),
    "extra trees": (ensemble, "ExtraTrees", {"n_estimators": 5, "random_state": 0}, GAPS.to_numpy(float)),
    "boosting": (ensemble, "GradientBoosting", {"n_estimators": 9, "random_state": 0}, NUMBERS),
    "histograms": (ensemble, "HistGradientBoosting", {"max_iter": 9}, WORDS_AND_GAPS),
    "histograms of numbers": (
        ensemble,
        "HistGradientBoosting",
        {"max_iter": 9, "categorical_features": [1]},
        GAPS,
    ),
    "xgboost": (xgboost, "XGB", {"n_estimators": 9, "enable_categorical": True}, WORDS_AND_GAPS),
    "xgboost dart": (xgboost, "XGB", {"n_estimators": 9, "booster": "dart", "rate_drop": 0.3}, GAPS),
    "xgboost zeros": (xgboost, "XGB", {"n_estimators": 9, "missing": 0}, NUMBERS),
    "xgboost vectors": (xgboost, "XGB", {"n_estimators": 9, "multi_strategy": "multi_output_tree"}, NUMBERS),
    "lightgbm": (
        lightgbm,
        "LGBM",
        {"n_estimators": 9, "verbose": -1, "min_data_per_group": 5},
        WORDS_AND_GAPS,
    ),
    "lightgbm forest": (
        lightgbm,
        "LGBM",
        {"n_estimators": 5, "verbose": -1, "boosting_type": "rf", "subsample": 0.6, "subsample_freq": 1},
        GAPS,
    ),
    "catboost": ("catboost", "CatBoost", CATBOOST | CODED, WORDS),
    "catboost array": ("catboost", "CatBoost", CATBOOST | {"nan_mode": "Max"}, GAPS.to_numpy(float)),
    "catboost depthwise": ("catboost", "CatBoost", CATBOOST | {"grow_policy": "Depthwise"}, GAPS),
}
FORESTS = ("tree", "forest", "extra trees")


@cache
def fitted(name, task):
    module, stem, settings, rows = MODELS[name]
    module = __import__(module) if isinstance(module, str) else module
    kind = getattr(module, stem + ("Regressor" if task == "regression" else "Classifier"))
    return kind(**settings).fit(rows, TARGETS[task]), rows


def raw_score(model):
    library = type(model).__module__.partition(".")[0]
    if library == "sklearn":
        return getattr(model, "decision_function", model.predict)
    if getattr(model, "boosting_type", "") == "rf":
        return lambda rows: model.predict(rows, raw_score=True) / model.n_estimators
    option = {"xgboost": "output_margin", "lightgbm": "raw_score"}.get(library)
    return partial(model.predict, **{option: True} if option else {"prediction_type": "RawFormulaVal"})


def values(model, rows, explainer="exact", **options):
    return bones.explain(model, rows[:3], rows[10:18], explainer, **options).values.to_numpy()


def opaque(function):
    return lambda rows: function(rows)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("name", MODELS)
def test_the_trees_play_the_models_own_game(name, task, capsys):
    model, rows = fitted(name, task)
    predict, target = (
        model.predict if task == "regression" else model.predict_proba,
        int(task != "regression"),
    )
    expected = values(opaque(predict), rows, target=target)
    assert abs(expected).max() > 0.01 and values(model, rows, target=target) == pytest.approx(
        expected, abs=1e-6
    )
    output = "auto" if name in FORESTS else "margin"
    if name not in FORESTS:
        returns = "values" if task == "regression" else "logits"
        expected = values(opaque(raw_score(model)), rows, target=target, returns=returns)
    assert values(model, rows, "tree_shap", target=target, output=output) == pytest.approx(expected, abs=2e-6)
    assert "general path" not in capsys.readouterr().err


@pytest.mark.parametrize("task", TARGETS)
def test_raw_boosters_are_read_like_their_estimators(task):
    import catboost

    loss = {"regression": "RMSE", "two": "Logloss", "three": "MultiClass"}[task]
    raw = {
        "xgboost": fitted("xgboost", task)[0].get_booster(),
        "lightgbm": fitted("lightgbm", task)[0].booster_,
        "catboost": catboost.CatBoost(CATBOOST | CODED | {"loss_function": loss}).fit(WORDS, TARGETS[task]),
    }
    for name, booster in raw.items():
        model, rows = fitted(name, task)
        returns, target = ("auto", 0) if task == "regression" else ("probabilities", 1)
        found = values(booster, rows, "tree_shap", output="margin", returns=returns, target=target)
        function, returns = raw_score(booster if name == "catboost" else model), ("values", "logits")[target]
        assert found == pytest.approx(
            values(opaque(function), rows, returns=returns, target=target), abs=2e-6
        )


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histograms", "catboost"])
def test_categories_in_another_order_and_groups(name):
    model, rows = fitted(name, "regression")
    groups = {"both": ["word", "real"]}
    reordered = rows.assign(word=rows["word"].cat.reorder_categories(list("uvwxyz")))[rows.columns[::-1]]
    found = bones.explain(model, reordered[:3], reordered[10:18], "tree_shap", groups=groups).values
    expected = bones.explain(opaque(model.predict), rows[:3], rows[10:18], "exact", groups=groups).values
    assert found[expected.columns].to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-6)


def test_with_three_classes_the_logit_stays_the_log_odds():
    model, rows = fitted("lightgbm", "three")
    logits = values(model, rows, output="logit")
    assert logits == pytest.approx(values(opaque(model.predict_proba), rows, output="logit"), abs=1e-9)
    assert abs(logits - values(model, rows, output="margin")).max() > 0.05
    with pytest.raises(bones.BonesError, match=r"logit is not a sum of leaves; game\.output=margin would be"):
        values(model, rows, "tree_shap", output="logit")


def test_a_confident_boosters_logit_is_its_margin_by_the_closed_form():
    model = lightgbm.LGBMClassifier(n_estimators=40, learning_rate=1, verbose=-1, min_child_weight=0)
    model.fit(NUMBERS, NUMBERS["real"] + NUMBERS["single"] > 0)
    assert abs(raw_score(model)(NUMBERS[:18])).max() > 20
    logits = values(model, NUMBERS, "tree_shap", output="logit")
    assert logits == pytest.approx(values(opaque(raw_score(model)), NUMBERS), abs=1e-8)


@pytest.mark.parametrize(
    "model",
    [
        lightgbm.LGBMRegressor(objective="tweedie", n_estimators=5, verbose=-1),
        ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=5),
        xgboost.XGBRegressor(objective="count:poisson", n_estimators=5),
    ],
)
def test_a_regressor_with_a_logarithmic_link(model):
    model.fit(GAPS, _score.abs())
    assert values(model, GAPS) == pytest.approx(values(opaque(model.predict), GAPS), abs=1e-6)
    logarithm = values(lambda rows: np.log(model.predict(rows)), GAPS)
    assert values(model, GAPS, "tree_shap", output="margin") == pytest.approx(logarithm, abs=1e-6)


def test_early_stopping_leaves_the_later_trees_out():
    model = xgboost.XGBRegressor(n_estimators=90, early_stopping_rounds=3)
    model.fit(NUMBERS[:100], _score[:100], eval_set=[(NUMBERS, _score)], verbose=False)
    assert model.best_iteration < 80
    assert values(model, NUMBERS, "tree_shap") == pytest.approx(
        values(opaque(model.predict), NUMBERS), abs=1e-6
    )


@pytest.mark.parametrize(
    ("model", "output"),
    [
        (lightgbm.LGBMClassifier(n_estimators=20, verbose=-1), "margin"),
        (xgboost.XGBClassifier(n_estimators=20), "margin"),
        (ensemble.GradientBoostingClassifier(n_estimators=10, random_state=0), "margin"),
        (ensemble.RandomForestClassifier(5, random_state=0), "auto"),
    ],
)
def test_eighty_players_agree_with_shap(model, output):
    import shap

    rows = rng().normal(size=(400, 80)).astype(np.float32).astype(float)
    model.fit(rows, rows[:, :40].sum(1) + rows[:, 70] * rows[:, 71] > 0)
    x, background = rng(1).normal(size=(2, 20, 80)).astype(np.float32).astype(float)
    theirs = shap.TreeExplainer(model, background, feature_perturbation="interventional").shap_values(x)
    found = bones.compare(model, x, background, ["tree_shap", "exact"], output=output, target=1)
    for each in (found.reference, *found.explanations.values()):
        assert each.values.to_numpy() == pytest.approx(
            theirs if theirs.ndim == 2 else theirs[..., 1], abs=1e-6
        )
    assert found.scores.loc["tree_shap", "inference_model_rows"] == 20


class Floored(ensemble.RandomForestRegressor):
    def predict(self, rows):
        return super().predict(rows).clip(min=0)


class Doubled(lightgbm.LGBMRegressor):
    def predict(self, rows):
        return 2 * super().predict(rows)


def combining_catboost():
    import catboost

    model = catboost.CatBoostRegressor(**CATBOOST | CODED | {"max_ctr_complexity": 3, "one_hot_max_size": 1})
    return model.fit(WORDS, (WORDS["word"].cat.codes + WORDS["whole"]) % 2)


@pytest.mark.parametrize(
    ("make", "rows", "reason"),
    [
        (lambda: Floored(3, random_state=0).fit(GAPS, _score), GAPS, "miss the model's own predictions"),
        (
            lambda: Doubled(n_estimators=3, verbose=-1).fit(GAPS, _score),
            GAPS,
            "miss the model's own predictions",
        ),
        (
            lambda: lightgbm.LGBMRegressor(n_estimators=3, linear_tree=True).fit(NUMBERS, _score),
            NUMBERS,
            "linear",
        ),
        (
            lambda: lightgbm.LGBMRegressor(n_estimators=3, zero_as_missing=True).fit(GAPS, _score),
            GAPS,
            "zero_as",
        ),
        (
            lambda: lightgbm.LGBMRegressor(n_estimators=3, reg_sqrt=True).fit(GAPS, _score),
            GAPS,
            "do not follow",
        ),
        (
            lambda: ensemble.GradientBoostingRegressor(n_estimators=3, init=linear_model.Ridge()).fit(
                NUMBERS, _score
            ),
            NUMBERS,
            "another model",
        ),
        (combining_catboost, WORDS, "combinations of columns"),
    ],
)
def test_trees_that_do_not_tell_the_whole_story_warn_and_take_the_general_path(make, rows, reason, capsys):
    model = make()
    assert values(model, rows) == pytest.approx(values(opaque(model.predict), rows), abs=1e-12)
    err = capsys.readouterr().err
    assert reason in err and "general path" in err
    with pytest.raises(bones.BonesError, match="could read none"):
        values(model, rows, "tree_shap")


@pytest.mark.parametrize(
    ("name", "planted"),
    [("xgboost dart", (boosters, "_LESS_THAN", -1)), ("forest", (ForestReader, "precision", np.float64))],
)
def test_the_trial_catches_a_fault_that_shows_only_on_a_threshold(name, planted, monkeypatch, capsys):
    monkeypatch.setattr(*planted)
    model, _ = fitted(name, "regression")
    rows = GAPS[:20].assign(**{column: rng().normal(size=20) for column in GAPS.columns})
    values(model, rows)
    assert "miss the model's own predictions" in capsys.readouterr().err


@pytest.mark.parametrize("model", [linear_model.LogisticRegression(), ensemble.RandomForestClassifier(2)])
def test_only_a_booster_has_a_margin(model):
    with pytest.raises(bones.BonesError, match="raw score of boosted trees"):
        values(model.fit(NUMBERS, TARGETS["two"]), NUMBERS, output="margin")
