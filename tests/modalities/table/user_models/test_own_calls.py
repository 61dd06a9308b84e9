"""A model never receives rows in a format that bypasses its input checks or changes its predictions."""

from functools import partial

import catboost
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xgboost
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import bones
from bones.support.runtime import seeded_torch
from tests.helpers.common import rng
from tests.library.by_definition import assert_right, brute_force
from tests.modalities.table.user_models.test_inputs import QUIET, SCORE, TABLE, exact, problem_of  # noqa: F401

X, BACKGROUND = TABLE[:2], TABLE[2:7]
REVERSED, RENAMED = TABLE.iloc[:, ::-1], TABLE.set_axis(["id", "zip", "year"], axis=1)


def booster():
    return xgboost.XGBRegressor(n_estimators=3)


def picking_columns(rows):
    return np.asarray(rows[list(TABLE)] if isinstance(rows, pd.DataFrame) else rows).prod(1)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize(
    ("make", "tables", "quoted"),
    [
        (lambda: partial(booster().fit(TABLE, SCORE).predict), [REVERSED, RENAMED], "feature_names mismatch"),
        (lambda: partial(Ridge().fit(TABLE, SCORE).predict), [REVERSED, RENAMED], "feature names should"),
        (lambda: partial(catboost.CatBoostRegressor(3, **QUIET).fit(TABLE, SCORE).predict), [RENAMED], "Cat"),
        (
            lambda: Pipeline([("none", "passthrough"), ("model", booster())]).fit(TABLE, SCORE),
            [RENAMED],
            "feature_names mismatch",
        ),
        (lambda: picking_columns, [RENAMED], "KeyError"),
    ],
)
def test_a_frame_that_the_model_rejects_is_not_retried_as_an_array(make, tables, quoted, capsys):
    model = make()
    for table in tables:
        for x, background in [(table[:2], table[2:7]), (table.iloc[0], table.iloc[1])]:
            with pytest.raises(bones.BonesError, match=f"{quoted}.*takes='array'"):
                exact(model, x, background)
    with pytest.raises(bones.BonesError, match=f"{quoted}.*takes='array'"):
        exact(model, RENAMED[:2].to_numpy(), RENAMED[2:7])
    expected = brute_force(getattr(model, "predict", model), X, BACKGROUND)
    assert_right(exact(model, X, BACKGROUND), expected)
    assert_right(exact(model, RENAMED[:2], RENAMED[2:7], takes="array"), expected)
    assert "Warning" not in capsys.readouterr().err


def test_nor_is_a_frame_of_polars_or_a_file(problem_of):  # noqa: F811
    function = partial(Ridge().fit(TABLE, SCORE).predict)
    # An older scikit-learn sees no names in a newer Polars frame, and so raises no error.
    if hasattr(Ridge().fit(pl.from_pandas(TABLE), SCORE), "feature_names_in_"):
        with pytest.raises(bones.BonesError, match=r"same order.*takes='array'"):
            exact(function, pl.from_pandas(REVERSED[:2]), pl.from_pandas(REVERSED[2:7]))
    model = Pipeline([("none", "passthrough"), ("model", booster())]).fit(TABLE, SCORE)
    with pytest.raises(bones.BonesError, match=r"mismatch.*blackbox\.takes=array"):
        problem_of(model, RENAMED)
    reference, x, background = problem_of(model, RENAMED, "blackbox.takes=array")
    assert reference == pytest.approx(brute_force(model.predict, x.values, background.values), abs=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        lambda rows: rows[:, 0] * rows[:, 1],
        lambda rows: rows[..., 0] * rows.sum(-1),
        lambda rows: (rows**2).sum(-1),
        lambda rows: rows.reshape(len(rows), -1).prod(1),
        lambda rows: torch.from_numpy(rows).prod(1),
        lambda rows: np.array([row[0] * row[2] for row in rows]),
        Ridge().fit(TABLE.to_numpy(), SCORE),
    ],
)
def test_a_model_of_arrays_gets_one_in_place_of_a_frame(model):
    expected = brute_force(getattr(model, "predict", model), X.to_numpy(), BACKGROUND.to_numpy())
    assert_right(exact(model, X, BACKGROUND), expected)


def test_a_booster_that_was_fitted_on_an_array_takes_a_frame_of_any_types():
    table = TABLE.assign(age=pd.Categorical(rng().choice([30, 10, 20], 60)))
    rows = table.to_numpy(float)
    model = booster().fit(rows, rows.prod(1))
    assert_right(exact(model, table[:2], table[2:7]), brute_force(model.predict, rows[:2], rows[2:7]))


def test_dense_rows_beside_sparse_ones():
    rows = TABLE.where(TABLE.abs() > 0.6, 0).to_numpy()
    model = booster().fit(sparse.csr_matrix(rows), (rows == 0) @ [1, 2, 3])
    x, background = rows[:2], rows[2:7]
    as_sparse = brute_force(lambda rows: model.predict(sparse.csr_matrix(rows)), x, background)
    assert_right(exact(model, x[0], sparse.csr_matrix(background)), as_sparse[:1])
    for pair in [(x, sparse.csr_matrix(background)), (sparse.csr_matrix(x), background)]:
        with pytest.raises(bones.BonesError, match="takes='sparse' or takes='array'"):
            exact(model, *pair)
        assert_right(exact(model, *pair, takes="sparse"), as_sparse)
        assert exact(model, *pair, takes="array").full == pytest.approx(model.predict(x))
        linear = Ridge().fit(rows, SCORE)
        assert_right(exact(linear, *pair), brute_force(linear.predict, x, background))


def test_none_and_nan_stay_apart():
    table = TABLE[["age"]].assign(city=pd.Series(["a", None, np.nan, "b"] * 15, dtype=object))
    encoder = make_column_transformer((OneHotEncoder(), ["city"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(table, np.arange(60) % 4)
    assert_right(exact(model, table[:3], table[3:8]), brute_force(model.predict, table[:3], table[3:8]))


def test_ids_stay_whole_beside_a_background_of_float_zeros():
    with seeded_torch(rng()):
        network = nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Tanh(), nn.Linear(6, 1))
    ids = rng().integers(9, size=(2, 3))

    def function(rows):
        return network(torch.tensor(rows)).detach()

    for model in (network, function):
        assert_right(exact(model, ids, np.zeros((1, 3))), brute_force(function, ids, np.zeros((1, 3), int)))
        with pytest.raises(bones.BonesError):
            exact(model, ids, np.full((1, 3), 0.5))


@pytest.mark.parametrize(("background", "given"), [(None, "None"), (100, "100"), (Ridge(), "a Ridge")])
def test_a_background_that_is_no_rows_is_named(background, given):
    with pytest.raises(bones.BonesError, match=rf"background must have the shape .* is {given}\."):
        exact(lambda rows: rows, X, background)
