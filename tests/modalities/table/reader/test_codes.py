"""Codes keep their text, and a user's model gets them as it learnt them."""

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor, VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from bones.modalities.table.reader.table import OwnTable
from bones.modalities.table.user_models.predictors import predictor_of
from bones.support.errors import BonesError
from tests.helpers.common import rng
from tests.modalities.table.reader.own_files import cells_of, in_file_order, read

ZIPS, GRADES = ["02134", "00501", "10001"] * 16, ["1", "2", "2", "3"] * 12
TABLE = pd.DataFrame({"zip": ZIPS, "grade": GRADES, "size": rng().uniform(size=48).round(2)})
TABLE["label"] = TABLE["zip"].map({"02134": 5, "00501": -3, "10001": 1}) + TABLE["grade"].astype(int) / 3
CODES = ["zip", "grade"]
LONG = [2**53 + 1 + step for step in (0, 2, 1, 5, 3, 4)]


def encoder(*before):
    codes = make_pipeline(*before, OneHotEncoder(handle_unknown="ignore"))
    return make_pipeline(make_column_transformer((codes, CODES), remainder="passthrough"), Ridge())


def as_text(frame):
    return frame.astype(str)


def small_lightgbm():
    small = {"min_child_samples": 2, "min_data_per_group": 2, "n_jobs": 1, "verbosity": -1}
    return lightgbm.LGBMRegressor(n_estimators=4, **small)


def small_xgboost():
    return xgboost.XGBRegressor(n_estimators=4, enable_categorical=True, n_jobs=1)


def small_catboost():
    quiet = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}
    return catboost.CatBoostRegressor(iterations=9, cat_features=CODES, **quiet)


MODELS = {
    "one-hot": (encoder, False),
    "imputer": (lambda: encoder(SimpleImputer(strategy="most_frequent")), False),
    "own conversion": (lambda: encoder(FunctionTransformer(as_text)), False),
    "histogram": (lambda: HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=2), True),
    "lightgbm": (small_lightgbm, True),
    "xgboost": (small_xgboost, True),
    "catboost": (small_catboost, False),
}


def predictions(model, dataset):
    encoded = torch.from_numpy(in_file_order(dataset))
    module, _ = predictor_of(model, dataset.codebook, encoded)
    return module(encoded).numpy().ravel()


def assert_same_predictions(model, rows, dataset):
    found = predictions(model, dataset)
    assert found == pytest.approx(model.predict(rows)) and np.ptp(found) > 0.5


@settings(max_examples=12)
@given(st.lists(st.text("0123456789", min_size=1, max_size=24), min_size=6, max_size=12))
def test_a_category_of_digits_keeps_its_text(tmp_path_factory, codes):
    table = pd.DataFrame({"code": codes, "label": np.arange(len(codes)) % 2})
    dataset = read(tmp_path_factory.mktemp("codes"), table.to_csv(index=False), categorical=["code"])
    assert cells_of(dataset)["code"].astype(str).tolist() == codes


def test_plain_whole_codes_sort_as_numbers(tmp_path):
    text = "code,label\n" + "10,a\n9.0,b\n9.0,a\n,b\n" * 2
    assert read(tmp_path, text, categorical=["code"]).codebook[0].levels == ["9", "10"]
    assert read(tmp_path, text + "9,a\n", categorical=["code"]).codebook[0].levels == ["10", "9", "9.0"]


@pytest.mark.parametrize("form", ["csv", "parquet"])
@pytest.mark.parametrize("last", [7, None])
def test_long_whole_numbers_are_exact(tmp_path, form, last):
    data = {"id": [*LONG, last], "label": list("abababa")}
    text = "id,label\n" + "".join(f"{id or ''},{label}\n" for id, label in zip(*data.values(), strict=True))
    content = text if form == "csv" else lambda path: parquet.write_table(pyarrow.table(data), path)
    found = cells_of(read(tmp_path, content))["id"]
    assert found.dtype == ("int64" if last else "Int64") and found.tolist()[:6] == LONG


def test_parquet_keeps_whole_categories(tmp_path):
    grades = pd.Categorical([3, 10, None, -1] * 3, ordered=True)
    table = pd.DataFrame({"grade": grades, "label": pd.Categorical([0.5, 1.5, 2.5] * 4)})
    dataset = read(tmp_path, table.to_parquet)
    assert dataset.categorical == (True,) and dataset.regression
    pd.testing.assert_series_equal(cells_of(dataset)["grade"], table["grade"])
    assert read(tmp_path, table.to_parquet, missing=[-1]).codebook[0].levels == ["3", "10"]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("text", [[], ["zip"], CODES], ids=["numbers", "mixed", "text"])
def test_a_model_gets_codes_as_it_learnt_them(tmp_path, name, text):
    dataset = read(tmp_path, TABLE.to_csv(index=False), categorical=CODES)
    build, wants_categories = MODELS[name]
    rows = pd.read_csv(tmp_path / "table.csv", dtype=dict.fromkeys(text, object)).drop(columns="label")
    rows = rows.astype(dict.fromkeys(CODES, "category")) if wants_categories else rows
    assert_same_predictions(build().fit(rows, TABLE["label"]), rows, dataset)


@pytest.mark.parametrize("build", [Ridge, small_lightgbm, small_xgboost])
@pytest.mark.parametrize("form", ["csv", "parquet", "array"])
def test_a_model_without_categories_gets_plain_numbers(tmp_path, build, form):
    numbers = TABLE.astype(dict.fromkeys(CODES, int))
    if form == "parquet":
        dataset = read(tmp_path, numbers.astype(dict.fromkeys(CODES, "category")).to_parquet)
    else:
        dataset = read(tmp_path, TABLE.to_csv(index=False), categorical=CODES)
    rows = numbers.drop(columns="label").pipe(np.asarray if form == "array" else pd.DataFrame)
    assert_same_predictions(build().fit(rows, TABLE["label"]), rows, dataset)


def test_a_word_for_missing_among_codes_reaches_the_model(tmp_path):
    table = TABLE.replace({"grade": {"3": "?"}})
    dataset, rows = read(tmp_path, table.to_csv(index=False), categorical=CODES), table.drop(columns="label")
    assert_same_predictions(encoder().fit(rows, table["label"]), rows, dataset)


@pytest.mark.parametrize(
    ("build", "numeric", "word"),
    [(encoder, ["zip"], "02134"), (small_catboost, ["zip"], "02134"), (encoder, [], "1")],
)
def test_numbers_are_refused_to_a_model_that_learnt_text(tmp_path, build, numeric, word):
    dataset = read(tmp_path, TABLE.to_csv(index=False), numeric=numeric)
    model = build().fit(TABLE.drop(columns="label"), TABLE["label"])
    with pytest.raises(BonesError, match=rf"as text, such as '{word}'.*dataset\.categorical"):
        predictions(model, dataset)


@pytest.mark.parametrize("name", ["own conversion", "catboost"])
def test_a_model_that_turns_numbers_into_text_itself_gets_numbers(tmp_path, name):
    dataset = read(tmp_path, TABLE.to_csv(index=False))
    rows = pd.read_csv(tmp_path / "table.csv").drop(columns="label")
    assert_same_predictions(MODELS[name][0]().fit(rows, TABLE["label"]), rows, dataset)


def test_codes_that_the_model_does_not_know_are_named(tmp_path, capsys):
    model = encoder().fit(TABLE.drop(columns="label").replace("00501", "00502"), TABLE["label"])
    TABLE.to_csv(tmp_path / "new.csv", index=False)
    predictions(model, OwnTable(str(tmp_path / "new.csv"), "label", categorical=CODES).load(rng()))
    assert "learnt nothing of 00501 in column 'zip'" in capsys.readouterr().err
    with pytest.raises(BonesError, match="knows none of the codes in column 'zip'"):
        predictions(model, read(tmp_path, TABLE.assign(zip="007").to_csv(index=False), categorical=CODES))


class OwnModel:
    def predict(self, rows):
        return np.asarray(rows, dtype=float)[:, 0]


def test_a_model_that_does_not_show_how_it_takes_codes_is_not_guessed_at(tmp_path):
    with pytest.raises(BonesError, match=r"'00501' .* as text or as a number.*dataset\.numeric"):
        predictions(OwnModel(), read(tmp_path, TABLE.to_csv(index=False)))
    dataset = read(tmp_path, TABLE.to_csv(index=False), numeric="zip")
    assert_same_predictions(OwnModel(), TABLE.drop(columns="label"), dataset)


def written_and_learnt(folder, cells, **settings):
    """The dataset, and the rows of someone who kept every cell's text."""
    table = TABLE.assign(zip=cells * (48 // len(cells)), grade=TABLE["grade"].astype(int))
    table["label"] = pd.factorize(table["zip"])[0] * 4.5 + table["size"]
    dataset = read(folder, table.to_csv(index=False), **settings)
    return dataset, table.drop(columns="label").astype({"zip": object}), table["label"]


@pytest.mark.parametrize("name", ["one-hot", "lightgbm", "xgboost", "catboost"])
@pytest.mark.parametrize(
    "cells",
    [
        ["NA", "DE", "FR"],
        ["DE", "", "FR"],
        ["NA", "1", "2"],
        ["true", "false"],
        ["TRUE", "?", "FALSE"],
        ["None", "", "NA", "DE"],
    ],
    ids=str,
)
def test_a_model_gets_missing_words_and_flags_as_it_learnt_them(tmp_path, name, cells):
    dataset, rows, label = written_and_learnt(tmp_path, cells, categorical=CODES)
    build, wants_categories = MODELS[name]
    rows = rows.astype(dict.fromkeys(CODES, "category")) if wants_categories else rows
    assert_same_predictions(build().fit(rows, label), rows, dataset)


@pytest.mark.parametrize("name", ["one-hot", "own conversion", "catboost"])
def test_a_model_that_learnt_flags_as_pandas_reads_them_gets_those(tmp_path, name):
    dataset, _, label = written_and_learnt(tmp_path, ["true", "false"])
    rows = pd.read_csv(tmp_path / "table.csv").drop(columns="label")
    assert_same_predictions(MODELS[name][0]().fit(rows, label), rows, dataset)


@pytest.mark.parametrize("name", ["one-hot", "lightgbm"])
@pytest.mark.parametrize("cells", [["None", "", "NA", "DE"], ["1", "", "NA", "2"]], ids=str)
def test_a_model_that_got_missing_words_from_pandas_gets_missing_cells(tmp_path, name, cells):
    dataset, _, label = written_and_learnt(tmp_path, cells, categorical=CODES)
    build, wants_categories = MODELS[name]
    rows = pd.read_csv(tmp_path / "table.csv").drop(columns="label")
    rows = rows.astype(dict.fromkeys(CODES, "category")) if wants_categories else rows
    assert_same_predictions(build().fit(rows, label), rows, dataset)


def test_a_model_gets_the_letter_case_that_it_learnt(tmp_path):
    cells = ["Male", "Male", "male", "female"]
    dataset, rows, label = written_and_learnt(tmp_path, cells)
    lower = rows.assign(zip=rows["zip"].str.lower())
    assert_same_predictions(encoder().fit(lower, label), lower, dataset)
    with pytest.raises(BonesError, match=r"tells 'Male' from 'male'.*dataset\.match_case=true"):
        predictions(model := encoder().fit(rows, label), dataset)
    assert_same_predictions(model, rows, written_and_learnt(tmp_path, cells, match_case=True)[0])


@pytest.mark.parametrize("word", ["NA", ""])
def test_catboost_gets_a_missing_word_that_it_never_splits_on(tmp_path, word):
    dataset, rows, label = written_and_learnt(tmp_path, [word, "DE", "FR"], categorical=CODES)
    model = small_catboost().set_params(one_hot_max_size=9, depth=1, iterations=1, learning_rate=1)
    model.fit(rows, 9 * (rows["zip"] == "DE"))
    assert_same_predictions(model, rows, dataset)
    with pytest.raises(BonesError, match="learnt 'missing' in column 'zip'"):
        predictions(small_catboost().fit(rows.replace(word, "missing"), label), dataset)


def test_xgboost_gets_categories_beyond_ascii_only_as_it_learnt_them(tmp_path):
    dataset, rows, label = written_and_learnt(tmp_path, ["aé", "Köln", "Zürich", "東京"])
    rows = rows.astype({"zip": "category"})
    assert_same_predictions(model := small_xgboost().fit(rows, label), rows, dataset)
    fewer, cells, _ = written_and_learnt(tmp_path, ["aé", "Zürich", "東京"])
    try:
        assert_same_predictions(model, cells.astype({"zip": rows["zip"].dtype}), fewer)
    except BonesError as error:  # XGBoost 3.2 would mistake them for one another.
        assert "not ASCII" in str(error)


def passed_through(booster):
    step = make_column_transformer((StandardScaler(), ["size"]), remainder="passthrough")
    return make_pipeline(step.set_output(transform="pandas"), booster)


WRAPPERS = {
    "pipeline": make_pipeline,
    "column transformer": passed_through,
    "own step": lambda booster: make_pipeline(FunctionTransformer(), booster),
    "search": lambda booster: GridSearchCV(passed_through(booster), {}, cv=2),
    "vote": lambda booster: VotingRegressor([("only", booster)]),
}


@pytest.mark.parametrize("build", [small_lightgbm, small_xgboost])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_wrapped_booster_gets_the_pandas_categories_that_it_was_fitted_on(tmp_path, wrapper, build):
    dataset, rows, label = written_and_learnt(tmp_path, ["north", "", "east", "west", "east", "south"])
    rows = rows.mask(rows == "").astype(
        {"zip": pd.CategoricalDtype(["west", "north", "south", "east"]), "grade": "category"}
    )
    model = WRAPPERS[wrapper](build()).fit(rows, label + 5 * (rows["grade"] == 2))
    assert_same_predictions(model, rows, dataset)


@pytest.mark.parametrize(
    ("cells", "message"),
    [(["true", "TRUE", "false"], "'true' from 'TRUE' in column 'zip'"), (["1.5", "2.5"], r"\.categorical")],
)
def test_other_text_that_reading_loses_is_refused(tmp_path, cells, message):
    dataset, rows, label = written_and_learnt(tmp_path, cells)
    with pytest.raises(BonesError, match=message):
        predictions(encoder().fit(rows, label), dataset)
