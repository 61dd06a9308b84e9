"""Rows reach the model in its own order, with the types and values that they had."""

import catboost
import joblib
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
import xgboost
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from torch import nn

import bones
from bones.modalities.table.columns import decoded_frame, encoded
from bones.support.runtime import seeded_torch
from tests.helpers.common import configured_problem, rng
from tests.library.by_definition import assert_right, brute_force

TABLE = pd.DataFrame(rng().normal(size=(60, 3)).round(3), columns=["net income", "age", "debt"])
SCORE = TABLE["net income"] * TABLE["age"] + 3 * TABLE["debt"]
MIXED = pd.DataFrame(
    {
        "id": rng().integers(2**60, 2**60 + 4, 20),
        "size": pd.Categorical(
            rng(1).choice(["small", "large"], 20), ["small", "unused", "large"], ordered=True
        ),
        "at": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng(2).integers(5, size=20), "ns"),
        "share": rng(3).random(20).astype(np.float32),
        "children": rng(4).integers(4, size=20).astype(np.int8),
    }
)
QUIET = {"verbose": 0, "allow_writing_files": False, "thread_count": 1}


def of_mixed(rows):
    assert (rows.dtypes == MIXED.dtypes).all()
    return (
        (rows["id"] % 4) * rows["size"].cat.codes
        + rows["at"].dt.nanosecond * rows["share"]
        + rows["children"]
    )


def exact(model, x, background, **options):
    return bones.explain(model, x, background, "exact", **options)


@pytest.fixture
def problem_of(tmp_path):
    def problem_of(model, table, *overrides, suffix=".joblib"):
        table.assign(label=np.linspace(0, 1, len(table))).to_csv(tmp_path / "table.csv", index=False)
        path = tmp_path / f"model{suffix}"
        joblib.dump(model, path) if suffix == ".joblib" else torch.export.save(model, path)
        data = ("dataset=csv", f"dataset.path={tmp_path}/table.csv", "dataset.target=label", "instances=2")
        own = ("blackbox=file", f"blackbox.path={path}", "game.background=4")
        problem = configured_problem(*data, *own, *overrides)
        columns = problem.plan.dataset.column_types
        rows = [decoded_frame(columns, each.numpy()) for each in (problem.x, problem.plan.background)]
        return problem.reference.numpy(), *rows

    return problem_of


def lightgbm_model():
    return lightgbm.LGBMRegressor(n_estimators=5, min_child_samples=3, verbosity=-1)


@pytest.mark.parametrize(
    "make",
    [
        lambda: lightgbm_model().fit(TABLE, SCORE),
        lambda: lightgbm_model().fit(TABLE, SCORE).booster_,
        lambda: xgboost.XGBRegressor(n_estimators=5).fit(TABLE, SCORE),
        lambda: catboost.CatBoostRegressor(5, **QUIET).fit(TABLE, SCORE),
        lambda: Pipeline([("none", "passthrough"), ("model", lightgbm_model())]).fit(TABLE, SCORE),
        lambda: Pipeline([("none", "passthrough"), ("model", Ridge())]).fit(TABLE, SCORE),
        lambda: GridSearchCV(catboost.CatBoostRegressor(5, **QUIET), {"depth": [2]}, cv=2).fit(TABLE, SCORE),
    ],
)
def test_a_model_gets_its_own_order_of_columns(make, problem_of):
    model, names = make(), list(TABLE)
    reference, x, background = problem_of(model, TABLE[names[::-1]])
    expected = brute_force(lambda rows: model.predict(rows[names]), x, background)
    assert reference == pytest.approx(expected, abs=1e-5)
    assert_right(exact(model, x, background[names]), expected)
    assert_right(exact(model, pl.from_pandas(x), pl.from_pandas(background)), expected)


def test_catboost_refuses_other_names_and_an_array_goes_by_its_places():
    model = catboost.CatBoostRegressor(5, **QUIET).fit(TABLE, SCORE)
    renamed = TABLE.rename(columns={"age": "years"})
    with pytest.raises(bones.BonesError, match=r"lacks age\. The model has never seen years"):
        exact(model, renamed[:2], renamed[2:6])
    model, rows = Ridge().fit(TABLE, SCORE), TABLE.to_numpy()
    assert_right(exact(model, rows[:2], rows[2:6]), model.coef_ * (rows[:2] - rows[2:6].mean(0)))


@pytest.mark.parametrize("labels", [[7, 0, 3], [("a", 1), ("a", 2), ("b", 1)], [0.5, "b", 2]])
def test_names_that_are_not_text_reach_the_model_unchanged(labels):
    table = TABLE.set_axis(pd.Index(labels), axis=1)

    def model(rows):
        assert list(rows.columns) == labels
        return rows[labels[0]] * rows[labels[1]] + rows[labels[2]]

    expected = brute_force(model, table[:2], table[2:6])
    assert_right(exact(model, table[:2], table[2:6].iloc[:, ::-1]), expected)
    pipeline = make_pipeline(FunctionTransformer(lambda rows: model(rows).to_frame("all")), Ridge(1e-9))
    if labels == [7, 0, 3]:
        assert_right(exact(pipeline.fit(table, model(table)), table[:2], table[2:6]), expected)


def test_every_cell_keeps_its_type_and_value():
    found = exact(of_mixed, MIXED[:2], MIXED[2:8])
    assert_right(found, brute_force(of_mixed, MIXED[:2], MIXED[2:8]))
    pd.testing.assert_frame_equal(found.data, MIXED[:2])


@pytest.mark.parametrize(
    "convert", [pl.from_pandas, lambda rows: pa.Table.from_pandas(rows, preserve_index=False)]
)
def test_a_function_gets_the_frame_that_the_user_has(convert):
    table = MIXED.assign(
        size=MIXED["size"].astype(str), id=MIXED["id"].astype("Int64").mask(MIXED.index == 3)
    )
    x, background, seen = convert(table[:2]), convert(table[2:8]), set()

    def of_pandas(rows):
        return (rows["id"] % 4).fillna(9) * (rows["size"] == "small") + rows["at"].dt.nanosecond * rows[
            "share"
        ]

    def model(rows):
        seen.add((type(rows), rows.schema == x.schema))
        return of_pandas(pa.table(rows).to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)).astype(
            float
        )

    assert_right(exact(model, x, background), brute_force(of_pandas, table[:2], table[2:8]))
    assert seen == {(type(x), True)}


@pytest.mark.parametrize("dtype", [pl.Categorical, pl.Enum(["small", "unused", "large"])])
def test_polars_categories_keep_their_type(dtype):
    table = pl.DataFrame({"size": MIXED["size"].tolist(), "n": range(20)}, schema_overrides={"size": dtype})

    def model(rows):
        assert rows.schema == table.schema
        return (rows["size"] == "large") * rows["n"]

    plain = table.with_columns(pl.col("size").cast(pl.String)).to_pandas()
    expected = brute_force(lambda rows: (rows["size"] == "large") * rows["n"], plain[:3], plain[3:9])
    assert_right(exact(model, table[:3], table[3:9]), expected)


def test_categories_of_x_and_the_background_are_joined():
    table = pd.DataFrame({"city": list("abcabc") * 5, "age": range(30)}).astype({"city": "category"})
    model = (
        lightgbm_model().set_params(min_data_per_group=1).fit(table, table["age"] * (table["city"] == "c"))
    )
    x = pd.DataFrame({"city": pd.Categorical(["c"]), "age": [20]})
    assert_right(exact(model, x, table[:5]), brute_force(model.predict, table[20:21], table[:5]))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(2**60, 2**60 + 300) | st.none(), min_size=1))
def test_any_whole_numbers_come_back_exactly(numbers):
    cells = pd.Series(numbers, dtype="Int64")
    column, values = encoded("id", cells)
    pd.testing.assert_series_equal(column.decoded(values), cells)


def test_a_file_keeps_its_long_ids(problem_of):
    table = MIXED[["id", "children"]]
    model = make_pipeline(
        make_column_transformer((OneHotEncoder(), ["id"]), remainder="passthrough"), Ridge()
    )
    reference, x, background = problem_of(model.fit(table, table["id"] % 4 + table["children"]), table)
    assert set(x["id"]) <= set(table["id"]) and np.abs(reference[:, 0]).max() > 0.1
    assert reference == pytest.approx(brute_force(model.predict, x, background))


class Modulo(nn.Module):
    def forward(self, ids):
        return (ids.long() % 7).float().prod(1)


def test_ids_reach_a_torch_model_whole(problem_of):
    with seeded_torch(rng()):
        embedding = nn.Sequential(nn.Embedding(9, 4), nn.Flatten(), nn.Tanh(), nn.Linear(12, 1))
    embedding.requires_grad_(False)
    for model, least in [(embedding, 0), (Modulo(), 2**30), (Modulo(), 2**60)]:
        ids = least + rng().integers(9, size=(20, 3))
        for overrides in ([], ["dataset.categorical=[a]"]):
            reference, *rows = problem_of(model, pd.DataFrame(ids, columns=list("abc")), *overrides)
            x, background = (each.to_numpy(np.int64) for each in rows)
            expected = brute_force(lambda rows, model=model: model(torch.tensor(rows)), x, background)
            assert reference == pytest.approx(expected, abs=1e-5)
        for convert in (np.asarray, torch.tensor, pd.DataFrame):
            assert_right(exact(model, convert(x), convert(background)), expected)
    assert "deepshap" in bones.compare(embedding, ids[:1] % 9, ids[1:] % 9, ["deepshap"]).skipped


@pytest.mark.parametrize("kind", [sparse.csr_matrix, sparse.csc_array, sparse.coo_matrix])
def test_sparse_rows_stay_sparse_since_xgboost_takes_a_gap_for_missing(kind, capsys, problem_of):
    table = TABLE.where(TABLE.abs() > 0.6, 0)
    model = xgboost.XGBRegressor(n_estimators=9).fit(
        sparse.csr_matrix(table), ((table == 0) * [1, 2, 3]).sum(axis=1)
    )
    reference, x, background = problem_of(model, table, "blackbox.takes=sparse")
    expected = brute_force(lambda rows: model.predict(sparse.csr_matrix(rows)), x, background)
    assert (
        np.abs(expected - brute_force(lambda rows: model.predict(rows.to_numpy()), x, background)).max() > 0.1
    )
    assert reference == pytest.approx(expected, abs=1e-5)
    assert_right(exact(model, kind(x.to_numpy()), kind(background.to_numpy())), expected)
    assert "general path" not in capsys.readouterr().err


def test_a_wide_sparse_matrix_has_the_columns_that_are_used_as_players():
    rows = sparse.random(30, 50_000, density=4e-5, format="csr", random_state=0)
    model = Ridge().fit(rows, rng().normal(size=30))
    found = bones.explain(model, rows[:2], rows[2:6], "auto")
    expected = model.coef_ * (rows[:2].toarray() - rows[2:6].toarray().mean(0))
    assert found.array == pytest.approx(expected, abs=1e-9)
    assert list(found.values) == [f"x{place}" for place in np.unique(rows[:6].indices)]


def test_one_row_in_any_form():
    table = MIXED.drop(columns="id").assign(id=MIXED["id"])[list(MIXED)]
    expected = brute_force(of_mixed, table[4:5], table[6:10])
    for row in (table.iloc[4], table.iloc[4][::-1], table.iloc[4].to_dict(), table.iloc[4].tolist()):
        found = exact(of_mixed, row, table[6:10])
        assert_right(found, expected)
        assert list(found.values) == list(table) and found.array.shape == (5,)
    assert list(exact(of_mixed, table.iloc[4], table[6:10]).values.index) == [4]
    assert_right(exact(of_mixed, table[4:5], table.iloc[6]), brute_force(of_mixed, table[4:5], table[6:7]))
    assert exact(lambda rows: rows.prod(1), np.array([2.0, 3.0]), np.zeros(2)).array.tolist() == [3, 3]
    with pytest.raises(bones.BonesError, match="rounded off"):
        exact(lambda rows: rows["share"], table[["id", "share"]].iloc[0], table[["id", "share"]])


def test_time_by_channel_has_cells_or_groups_as_players(problem_of):
    with seeded_torch(rng()):
        model = nn.Sequential(nn.Conv1d(3, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(2, 1)).requires_grad_(
            False
        )
    series = rng().normal(size=(20, 3, 2)).astype(np.float32)

    def function(rows):
        return model(torch.from_numpy(rows)).numpy()

    x, background = series[:2], series[2:6]
    expected = brute_force(function, x, background)
    for found in (exact(function, x, background), exact(model, torch.tensor(x), torch.tensor(background))):
        assert_right(found, expected)
        assert found.array == pytest.approx(expected.reshape(x.shape), abs=1e-6)
    assert list(found.values)[:3] == ["x0_0", "x0_1", "x1_0"]
    assert exact(model, x[0], background).array == pytest.approx(found.array[0], abs=1e-6)
    by_gradients = bones.explain(model, x, background, "gradient_shap", budget=256)
    assert by_gradients.array == pytest.approx(found.array, abs=0.05)

    expected = brute_force(function, x, background, [[0, 2, 4], [1, 3, 5]])
    for first, second in [
        (np.s_[:, 0], [1, 3, 5]),
        (["x0_0", (1, 0), 4], np.arange(6).reshape(3, 2) % 2 == 1),
    ]:
        found = exact(model, x, background, groups={"first": first, "second": second})
        assert_right(found, expected)
        assert found.array == pytest.approx(np.repeat(expected[:, None] / 3, 3, axis=1), abs=1e-6)

    program = torch.export.export(model, (torch.tensor(x),))
    reference, *rows = problem_of(
        program, pd.DataFrame(series.reshape(20, 6), columns=list("abcdef")), suffix=".pt2"
    )
    x, background = (each.to_numpy(np.float32).reshape(-1, 3, 2) for each in rows)
    assert reference == pytest.approx(brute_force(function, x, background), abs=1e-5)


def test_a_model_that_reads_more_than_the_cells_is_an_error():
    with pytest.raises(bones.BonesError, match="On your own rows, the model's predictions differ by up to 5"):
        exact(lambda rows: rows["age"] + rows.index.to_series().ge(50) * 5, TABLE[50:52], TABLE[:4])


def test_the_users_rows_survive_a_model_that_writes_into_them():
    def model(rows):
        rows *= 2
        return rows.prod(1)

    x, background = np.array([[1.0, 2.0]]), np.zeros((1, 2))
    assert exact(model, x, background).array.tolist() == [[4, 4]] and x.tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("x", "background", "options", "message"),
    [
        (
            np.ones((2, 3, 2)),
            np.ones((2, 2, 3)),
            {},
            r"rows of shape \[2, 3\], and x has rows of shape \[3, 2\]",
        ),
        (np.ones(3), np.ones((2, 2, 3)), {}, "x must have the shape"),
        ([[1, 2], [3]], [[1, 2]], {}, "x cannot be read as rows"),
        (np.ones((1, 2), complex), np.ones((1, 2)), {}, "complex numbers"),
        (
            pd.DataFrame({"a": [[pytest], []]}),
            pd.DataFrame({"a": [[3]]}),
            {},
            "neither numbers, text nor dates",
        ),
        (pd.DataFrame([[1, 2]], columns=[1, "1"]), [[0, 0]], {}, "two columns of one name"),
        (
            np.ones((1, 3, 2)),
            np.ones((1, 3, 2)),
            {"groups": {"g": np.s_[:, 2]}},
            "The group 'g' does not fit",
        ),
        (np.ones((1, 1001)), np.ones((1, 1001)), {}, "more than 1,000 columns.*groups="),
        (np.ones((1, 300, 300)), np.ones((1, 300, 300)), {}, "90,000 cells, and the limit is 20,000"),
    ],
)
def test_bad_rows(x, background, options, message):
    with pytest.raises(bones.BonesError, match=message):
        exact(lambda rows: rows, x, background, **options)


def test_catboost_gets_an_array_of_whole_numbers_and_keeps_its_closed_form():
    rows = rng().integers(2, size=(60, 3))
    model = catboost.CatBoostRegressor(5, cat_features=[0], **QUIET).fit(rows, rows.prod(1) + rows[:, 0])
    assert_right(
        bones.explain(model, rows[:3], rows[3:9], "tree_shap"),
        brute_force(model.predict, rows[:3], rows[3:9]),
    )


def test_records_are_a_frame_and_a_series_without_names_is_a_vector():
    def model(rows):
        return rows["age"] * rows["debt"]

    expected = brute_force(model, TABLE[:2], TABLE[2:5])
    assert_right(exact(model, TABLE[:2].to_dict("records"), TABLE[2:5].to_records(index=False)), expected)
    assert_right(exact(model, pd.Series(TABLE.iloc[0].tolist()), TABLE[2:5]), expected[:1])


def test_a_group_that_is_named_after_a_column_does_not_show_that_columns_cells():
    found = exact(lambda rows: rows.sum(axis=1), TABLE[:2], TABLE[2:5], groups={"age": ["age", "debt"]})
    assert list(found.values) == ["net income", "age"]
    assert list(found.data) == ["net income", "age (column)", "debt"]
