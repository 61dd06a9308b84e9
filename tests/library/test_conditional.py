"""`removal="conditional"` in the library."""

import numpy as np
import pandas as pd
import pytest
import torch
from lightgbm import LGBMRegressor

import bones
from bones.games.index import Index
from bones.library.saving.archive import read_archive
from tests.helpers.common import EXPLAINERS, rng
from tests.helpers.indices import by_definition, coalitions

COVARIANCE = np.array([[1, 0.8, 0.3], [0.8, 1, 0.5], [0.3, 0.5, 1]])
ROWS, X = rng().multivariate_normal(np.zeros(3), COVARIANCE, 3000), np.array([[1.5, -0.5, 1.0]])
SLOPES = np.array([2.0, 0.0, -1.0])
GAUSSIAN = {"removal": "conditional", "conditional": "gaussian"}


def linear(rows):
    return rows @ SLOPES


def table(mean=np.zeros(3), covariance=COVARIANCE):  # noqa: B008
    """Returns E[linear | X's kept cells] for all coalitions."""
    kept = coalitions(3).numpy()
    return [
        linear(mean + covariance[:, s] @ np.linalg.solve(covariance[s][:, s], (X[0] - mean)[s])) for s in kept
    ]


def truth(index=Index("shapley", 1)):  # noqa: B008
    return np.asarray(by_definition(table(), index))


def loans(count=300):
    frame = pd.DataFrame(ROWS[:count], columns=["income", "debt", "age"]).round(2)
    frame["city"] = pd.Categorical(np.where(frame.income > 0, "Graz", "Linz"))
    frame["opened"] = pd.Timestamp("2020-01-01") + pd.to_timedelta((200 * frame.age).round(), "D")
    return frame.assign(debt=frame.debt.where(frame.age < 1))


def risk(frame):
    return frame.income * (frame.city == "Graz") + frame.debt.fillna(3) + frame.opened.dt.day_of_year / 100


@pytest.mark.parametrize("kind", ["gaussian", "copula", "forest"])
def test_the_values_are_the_distributions_and_an_ignored_column_gets_credit(kind):
    found = bones.explain(linear, X, ROWS, removal="conditional", conditional=kind)
    np.testing.assert_allclose(found.array[0], truth(), atol=0.12)
    assert abs(truth()[1]) > 0.25 and found.distribution == kind
    assert bones.explain(linear, X, ROWS, removal="marginal").array[0, 1] == pytest.approx(0)


@pytest.mark.parametrize("index", [Index("banzhaf", 1), Index("k-sii", 2), Index("fsii", 2)])
def test_other_indices(index):
    found = bones.explain(linear, X, ROWS, index=index, **GAUSSIAN)
    np.testing.assert_allclose(found.values.loc[0], truth(index), atol=0.15)
    assert (found.distribution_errors.loc[0] > 0).all()


def test_a_group_is_conditioned_on_as_a_whole():
    found = bones.explain(linear, X, ROWS, groups={"both": ["x0", "x1"]}, **GAUSSIAN)
    expected = by_definition(np.array(table())[[0, 3, 4, 7]], Index("shapley", 1))
    np.testing.assert_allclose(found.values.loc[0], expected, atol=0.1)


@pytest.mark.parametrize("name", sorted(set(EXPLAINERS) - {"fastshap_surrogate", "random", "vit_shapley"}))
def test_every_explainer_finds_the_conditional_values_or_is_a_proxy_or_declines(name):
    model = LGBMRegressor(n_estimators=30, verbose=-1, n_jobs=1).fit(ROWS, linear(ROWS))
    index = {"kernel_banzhaf": "banzhaf", "msr": "banzhaf", "even_gp": "k-sii", "kernelshap_iq": "k-sii"}
    settings = {"steps": 150, "width": 32} if name in ("fastshap", "amortized") else {}
    found = bones.compare(
        model,
        ROWS[:4],
        ROWS[:600],
        {name: settings},
        budget=500,
        index=index.get(name, "shapley"),
        draws=12,
        **GAUSSIAN,
    )
    if name in ("tree_shap", "deepshap", "gradient_shap"):
        assert name in found.skipped
    elif found.traits[name].estimand == "game":
        gap = (found.explanations[name].values - found.reference.values).abs().to_numpy()
        assert gap.mean() < 0.25 * found.reference.values.abs().to_numpy().mean()


def test_the_errors_of_the_fit_cover_the_truth_and_reach_tables_and_plots():
    samples = [rng(seed).multivariate_normal(np.zeros(3), COVARIANCE, 200) for seed in range(30)]
    found = [bones.explain(linear, X, rows, draws=16, **GAUSSIAN) for rows in samples]
    gaps, errors = np.array(
        [(each.array[0] - truth(), each.distribution_errors.loc[0]) for each in found]
    ).swapaxes(0, 1)
    assert (np.abs(gaps) < 1.96 * errors).mean() > 0.88 and errors.mean() < 2 * gaps.std()
    last = found[-1]
    margins = last.importance(fixed_rows=True, fixed_background=True).sort_index()
    np.testing.assert_allclose(margins.high - margins.importance, 1.96 * errors[-1], rtol=1e-3)
    np.testing.assert_allclose(
        last.reasons(fixed_background=True).sort_values("column").margin, 1.96 * errors[-1], rtol=1e-3
    )
    assert "95%, from fitting the distribution" in last.plot(0).axes[0].get_legend_handles_labels()[1]


@pytest.mark.parametrize(
    ("rows", "model", "kind"),
    [
        (ROWS[:600], linear, "gaussian"),
        (np.exp(1.5 * ROWS[:1000]), lambda rows: np.log(np.abs(rows)).sum(1), "copula"),
        (np.exp(ROWS[:600]), lambda rows: np.where(rows.min(1) > 0, rows[:, 0], np.nan), "copula"),
        (np.c_[ROWS[:1000, ::2], ROWS[:1000, 0] ** 2], lambda rows: rows[:, 2], "forest"),
        (loans(), risk, "forest"),
    ],
)
def test_auto_picks_the_kind_that_fits_and_says_so(rows, model, kind, capsys):
    assert bones.explain(model, rows[:1], rows, "exact", removal="conditional").distribution == kind
    assert f"distribution is {kind}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rows", "model", "options"),
    [
        (loans(), risk, {}),
        (ROWS[:300], linear, {"conditional": "copula", "draws": 20}),
        (ROWS[:300], linear, {"explainer": "amortized", "settings": {"steps": 5}}),
    ],
)
def test_a_saved_explainer_keeps_its_fit_without_the_training_rows(tmp_path, rows, model, options):
    fitted = bones.fit(model, rows[:10], train=rows, removal="conditional", **options)
    fitted.save(tmp_path / "a.bones")
    before, after = (each.explain(rows[20:23]) for each in (fitted, bones.load(tmp_path / "a.bones", model)))
    after.save(tmp_path / "b.bones")
    after = bones.load(tmp_path / "b.bones")
    pd.testing.assert_frame_equal(before.values, after.values)
    np.testing.assert_array_equal(before.distribution_errors, after.distribution_errors)
    assert before.distribution == after.distribution != ""


@pytest.mark.parametrize(
    ("model", "rows", "options", "message"),
    [
        (linear, ROWS[:30], GAUSSIAN, "needs 40 rows or more"),
        (risk, loans(), GAUSSIAN, "complete columns of numbers, unlike 'debt', 'city', 'opened'"),
        (linear, ROWS, {"conditional": "forest"}, "conditional does not apply"),
        (linear, ROWS, {"removal": "conditonal"}, "Did you mean conditional"),
        (linear, ROWS, GAUSSIAN | {"background_weights": np.arange(3000)}, "background_weights does not"),
    ],
)
def test_bad_input_names_its_cause(model, rows, options, message):
    with pytest.raises(bones.BonesError, match=message):
        bones.explain(model, rows[:1], rows, **options)


@pytest.mark.parametrize("kind", ["gaussian", "copula"])
def test_a_later_missing_cell_is_refused_by_a_distribution_of_numbers(kind):
    fitted = bones.fit(lambda rows: np.nansum(rows, 1), ROWS[:99], removal="conditional", conditional=kind)
    with pytest.raises(bones.BonesError, match="conditional='forest'"):
        fitted.explain([[1, np.nan, 0]])


@pytest.mark.parametrize(("levels", "seed"), [(2, 0), (2, 1), (50, 0)])
def test_a_category_shares_its_credit_with_its_copy(levels, seed):
    codes = rng().integers(levels, size=(3000, 2))
    rows = pd.DataFrame(
        {"noise": codes[:, 0], "code": codes[:, 1], "name": rng().permutation(levels)[codes[:, 1]]}
    )
    rows = rows.astype("category")
    found = bones.explain(
        lambda x: x.code.astype(float) / levels,
        rows[:60],
        rows,
        "exact",
        removal="conditional",
        problem_seed=seed,
    )
    np.testing.assert_allclose(found.values["name"], found.values["code"], atol=0.02)
    assert found.values["name"].abs().mean() > 0.1


@pytest.mark.filterwarnings("error")
def test_one_hot_columns_stay_one_hot():
    rows = np.eye(3)[rng().integers(3, size=900)]
    found = bones.explain(lambda x: 5.0 * (x.sum(1) != 1) + x[:, 0], rows[:5], rows, removal="conditional")
    assert found.distribution == "forest" and found.empty == pytest.approx(1 / 3, abs=0.05)


def test_a_file_keeps_few_of_the_rows_that_were_fitted(tmp_path):
    bones.fit(linear, ROWS, **GAUSSIAN).save(tmp_path / "a.bones")
    assert len(read_archive(tmp_path / "a.bones")[1]["rows"]["background"]) == 100


def test_a_method_that_can_only_be_marginal_is_refused():
    with pytest.raises(bones.BonesError, match="only marginal values"):
        bones.explain(torch.nn.Linear(3, 1).double(), X, ROWS, "deepshap", **GAUSSIAN)
