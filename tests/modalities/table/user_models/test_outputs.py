"""Which of a model's outputs is explained, in the library and from a file alike."""

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost
from scipy.special import expit, softmax
from sklearn.cluster import KMeans
from sklearn.ensemble import BaggingClassifier, BaggingRegressor, IsolationForest, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.neighbors import KernelDensity, LocalOutlierFactor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, OneClassSVM

import bones
from bones.modalities.table.columns import decoded_frame
from tests.helpers.common import configured_problem, rng
from tests.library.by_definition import assert_right, brute_force

TABLE = pd.DataFrame(rng().normal(size=(90, 3)).round(3), columns=list("abc"))
SCORE = TABLE["a"] * TABLE["b"] + TABLE["c"]
TWO, THREE, FOUR = (pd.qcut(SCORE, count, labels=False) for count in (2, 3, 4))
LABELS = np.column_stack([TABLE["a"] > 0, TABLE["b"] > -0.5, SCORE > 0]).astype(int)
X, BACKGROUND = TABLE[:2], TABLE[10:16]
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


class Plain:
    """Inherits from nothing, and predicts with whatever it was given."""

    def __init__(self, model):
        self.call = model.predict

    def predict(self, rows):
        return self.call(np.asarray(rows))


def booster(objective, labels, **more):
    return xgboost.train({"objective": objective, "nthread": 1, **more}, xgboost.DMatrix(TABLE, labels), 5)


def margin(model, rows):
    return model.inplace_predict(rows, predict_type="margin")


def decision(model, rows):
    return model.decision_function(rows)


def prediction(model, rows):
    return model.predict(rows)


def second(model, rows):
    return model.predict_proba(rows)[:, 1]


def of_second_label(model, rows):
    return model.predict_proba(rows)[1][:, 1]


# Each has the model, the user's own call of the second output or the only one, and the file's target.
MODELS = {
    "isolation forest": (lambda: IsolationForest(n_estimators=5, random_state=0).fit(TABLE), decision, TWO),
    "one-class pipeline": (lambda: make_pipeline(StandardScaler(), OneClassSVM()).fit(TABLE), decision, TWO),
    "outlier factor": (
        lambda: LocalOutlierFactor(novelty=True).fit(TABLE.to_numpy()),
        lambda m, rows: m.decision_function(rows.to_numpy()),
        SCORE,
    ),
    "density": (lambda: KernelDensity().fit(TABLE), lambda m, rows: m.score_samples(rows), TWO),
    "plain regressor": (lambda: Plain(LinearRegression().fit(TABLE.to_numpy(), SCORE)), prediction, SCORE),
    "catboost ranker": (
        lambda: catboost.CatBoostRanker(5, **QUIET).fit(TABLE, THREE, group_id=np.arange(90) // 9),
        prediction,
        THREE,
    ),
    "lightgbm ranker": (
        lambda: lightgbm.LGBMRanker(n_estimators=5, verbosity=-1).fit(TABLE, THREE, group=[90]),
        prediction,
        THREE,
    ),
    "xgboost ranker": (
        lambda: xgboost.XGBRanker(n_estimators=5).fit(TABLE, THREE, group=[90]),
        prediction,
        THREE,
    ),
    "multi:softmax": (
        lambda: booster("multi:softmax", THREE, num_class=3),
        lambda m, rows: softmax(margin(m, rows), 1)[:, 1],
        THREE,
    ),
    "multi:softmax estimator": (
        lambda: xgboost.XGBClassifier(n_estimators=5, objective="multi:softmax").fit(TABLE, THREE),
        second,
        THREE,
    ),
    "one against all": (
        lambda: lightgbm.LGBMClassifier(n_estimators=5, objective="multiclassova", verbosity=-1).fit(
            TABLE, THREE
        ),
        second,
        THREE,
    ),
    "labels in a list": (
        lambda: MultiOutputClassifier(LogisticRegression()).fit(TABLE, LABELS),
        of_second_label,
        TWO,
    ),
    "labels of a forest": (
        lambda: RandomForestClassifier(3, random_state=0).fit(TABLE, LABELS),
        of_second_label,
        THREE,
    ),
    "labels in columns": (lambda: OneVsRestClassifier(LogisticRegression()).fit(TABLE, LABELS), second, TWO),
    "two labels of xgboost": (
        lambda: xgboost.XGBClassifier(n_estimators=5).fit(TABLE, LABELS[:, :2]),
        second,
        TWO,
    ),
    "two quantities": (
        lambda: LinearRegression().fit(TABLE, np.c_[SCORE, TABLE["a"]]),
        lambda m, rows: m.predict(rows)[:, 1],
        SCORE,
    ),
}


@pytest.fixture
def problem_of(tmp_path):
    def problem_of(model, labels, *overrides):
        TABLE.assign(label=labels).to_csv(tmp_path / "table.csv", index=False)
        joblib.dump(model, tmp_path / "model.joblib")
        data = ("dataset=csv", f"dataset.path={tmp_path}/table.csv", "dataset.target=label", "instances=2")
        own = ("blackbox=file", f"blackbox.path={tmp_path}/model.joblib")
        return configured_problem(*data, *own, "game.background=6", *overrides)

    return problem_of


@pytest.mark.parametrize("name", MODELS)
def test_the_output_that_the_user_means_is_explained(name, problem_of):
    make, own_call, labels = MODELS[name]
    model = make()
    has_several = own_call not in (decision, prediction) and name not in ("outlier factor", "density")
    problem = problem_of(model, labels, *(["game.target_class=1"] if has_several else []))
    columns = problem.plan.dataset.column_types
    x, background = (decoded_frame(columns, rows.numpy()) for rows in (problem.x, problem.plan.background))
    expected = brute_force(lambda rows: own_call(model, rows), x, background)
    assert_right(bones.explain(model, x, background, "exact", target=int(has_several)), expected)
    assert problem.reference.numpy() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("objective", ["binary:hinge", "binary:logitraw"])
def test_a_classifier_without_real_probabilities_is_explained_by_its_margin(objective):
    model = xgboost.XGBClassifier(n_estimators=5, objective=objective).fit(TABLE, TWO)
    expected = brute_force(lambda rows: model.predict(rows, output_margin=True), X, BACKGROUND)
    assert_right(bones.explain(model, X, BACKGROUND, "exact", target=1), expected)


@pytest.mark.parametrize(
    ("kind", "options", "labels"),
    [
        (xgboost.XGBClassifier, {"objective": "binary:hinge"}, TWO),
        (xgboost.XGBClassifier, {"objective": "binary:logitraw"}, TWO),
        (xgboost.XGBRegressor, {"objective": "multi:softmax", "num_class": 3}, THREE),
    ],
)
def test_the_margin_is_reached_through_pipelines_and_searches(kind, options, labels, problem_of):
    inner = kind(n_estimators=3, **options)
    pipeline = make_pipeline(StandardScaler(), "passthrough", inner).fit(TABLE, labels)
    search = GridSearchCV(pipeline, {}, cv=2, scoring="r2").fit(TABLE, labels)

    def own_call(rows):
        scores = pipeline.predict(rows, output_margin=True)
        return scores if scores.ndim == 1 else softmax(scores, 1)[:, 1]

    for model in (pipeline, search):
        found = bones.explain(model, X, BACKGROUND, "exact", target=1)
        assert_right(found, brute_force(own_call, X, BACKGROUND))
    assert problem_of(search, labels, "game.output=logit").reference.abs().max() > 0

    bagging = BaggingClassifier if kind is xgboost.XGBClassifier else BaggingRegressor
    bag = make_pipeline(StandardScaler(), bagging(inner, 2, random_state=0)).fit(TABLE, labels)
    with pytest.raises(bones.BonesError, match=f"under {options['objective']}.*returns='values'"):
        bones.explain(bag, X, BACKGROUND, "exact")
    bones.explain(bag, X, BACKGROUND, "exact", returns="values", target=0)


def test_a_mixture_is_explained_by_its_components_and_points_to_its_density(capsys):
    model = GaussianMixture(2, random_state=0).fit(TABLE)
    found = bones.explain(model, X, BACKGROUND, "exact", target=1)
    assert_right(found, brute_force(lambda rows: second(model, rows), X, BACKGROUND))
    assert "model.score_samples" in capsys.readouterr().err
    found = bones.explain(model.score_samples, X, BACKGROUND, "exact")
    assert_right(found, brute_force(model.score_samples, X, BACKGROUND))


def test_the_scores_of_separate_labels_become_probabilities_only_if_they_are_said_to_be_logits(problem_of):
    model = OneVsRestClassifier(LinearSVC()).fit(TABLE, LABELS)
    with pytest.raises(bones.BonesError, match=r"has no probabilities.*output='logit'.*returns='logits'"):
        bones.explain(model, X, BACKGROUND, target=2, output="probability")
    with pytest.raises(bones.BonesError, match=r"has no probabilities.*game\.output=logit"):
        problem_of(LinearSVC().fit(TABLE, TWO), TWO)
    found = bones.explain(model, X, BACKGROUND, target=2, output="probability", returns="logits")
    assert_right(found, brute_force(lambda rows: expit(model.decision_function(rows)[:, 2]), X, BACKGROUND))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: SVC(decision_function_shape="ovo").fit(TABLE, THREE), "each pair of classes"),
        (
            lambda: make_pipeline(StandardScaler(), SVC(decision_function_shape="ovo")).fit(TABLE, FOUR),
            "each pair",
        ),
        (lambda: KMeans(3, random_state=0).fit(TABLE), "gives labels"),
        (lambda: Plain(RidgeClassifier().fit(TABLE.to_numpy(), THREE)), "may be labels"),
        (lambda: IsolationForest(n_estimators=3).fit(TABLE).predict, "gives labels"),
        (lambda: booster("multi:softmax", THREE, num_class=3).inplace_predict, "gives labels"),
    ],
)
def test_outputs_of_unclear_meaning_are_refused_unless_the_setting_is_given(make, message, problem_of):
    model = make()
    with pytest.raises(bones.BonesError, match=f"{message}.*returns='values'"):
        bones.explain(model, X, BACKGROUND, "exact")
    with pytest.raises(bones.BonesError, match=f"{message}.*blackbox.returns=values"):
        problem_of(model, THREE)
    call = getattr(model, "decision_function", getattr(model, "predict", model))
    found = bones.explain(model, X, BACKGROUND, "exact", returns="values", target=0)
    assert found.full == pytest.approx(np.reshape(call(X), (2, -1))[:, 0])


def test_text_and_several_targets_of_many_classes_are_refused():
    with pytest.raises(bones.BonesError, match="returns text, such as '1'"):
        bones.explain(lambda rows: np.where(rows["a"] > 0, "1", "2"), X, BACKGROUND)
    model = MultiOutputClassifier(LogisticRegression()).fit(TABLE, np.c_[TWO, THREE])
    with pytest.raises(bones.BonesError, match="2 targets, with 2, 3 classes"):
        bones.explain(model, X, BACKGROUND)


def test_a_function_of_separate_probabilities_is_never_put_through_a_softmax():
    def model(rows):
        return expit(rows.to_numpy())

    assert bones.explain(model, X, BACKGROUND, target=0).full == pytest.approx(expit(X["a"].to_numpy()))
    with pytest.raises(bones.BonesError, match=r"may be the probabilities of separate labels.*returns="):
        bones.explain(model, X, BACKGROUND, output="probability")
    found = bones.compare(
        model, X, BACKGROUND, ["exact", "fastshap_surrogate"], returns="probabilities", target=0
    )
    assert found.reference.full == pytest.approx(expit(X["a"].to_numpy()))
    assert "add up to 1" in found.skipped["fastshap_surrogate"]


def test_the_method_is_named_and_unrelated_outputs_need_a_class(capsys, problem_of):
    model = LinearRegression().fit(TABLE, np.c_[SCORE, TABLE["a"]])
    bones.explain(model, X, BACKGROUND, "exact", target=1)
    assert "Calling LinearRegression.predict" in capsys.readouterr().err
    with pytest.raises(bones.BonesError, match=r"unrelated.*game\.target_class, which is one of 0, 1"):
        problem_of(model, SCORE)
    with pytest.raises(bones.BonesError, match=r"not the data's target, so game\.target=label"):
        problem_of(model, SCORE, "game.target=label")


def test_a_target_is_an_index_or_the_name_of_a_class():
    model = LogisticRegression().fit(TABLE, THREE + 1)
    by_name = bones.explain(model, X, BACKGROUND, "exact", target=["3", "1"])
    assert by_name.full == pytest.approx(model.predict_proba(X)[[0, 1], [2, 0]])
    assert (by_name.classes, by_name.output, by_name.method) == (("1", "2", "3"), "probability", "exact")
    assert bones.explain(model, X, BACKGROUND, "exact", target=np.array([2, 0])).full == pytest.approx(
        by_name.full
    )
    by_label = bones.explain(model, X, BACKGROUND, "exact", target=model.predict(X).astype(str))
    assert by_label.full == pytest.approx(model.predict_proba(X).max(1))
    with pytest.raises(bones.BonesError, match="name as text: 1, 2, 3"):
        bones.explain(model, X, BACKGROUND, target="4")


def test_a_bound_decision_function_is_explained_as_it_is():
    model = LinearSVC().fit(TABLE, TWO)
    found = bones.explain(model.decision_function, TABLE[:9][["c", "a", "b"]], BACKGROUND, "exact")
    assert_right(found, (model.coef_ * (TABLE[:9] - BACKGROUND.mean()))[["c", "a", "b"]].to_numpy())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: booster("reg:squarederror", np.c_[SCORE, TWO]), "are unrelated"),
        (lambda: Plain(LinearRegression().fit(TABLE.to_numpy(), np.c_[SCORE, TWO])), "may be unrelated"),
    ],
)
def test_a_raw_models_several_quantities_are_refused(make, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(make(), X, BACKGROUND, "exact")


def test_a_functions_few_whole_numbers_are_explained_as_they_are(capsys):
    found = bones.explain(lambda rows: (rows > 0).sum(axis=1), X, BACKGROUND)
    assert_right(found, ((X > 0) - (BACKGROUND > 0).mean()).to_numpy())
    assert "If those are labels" in capsys.readouterr().err
