"""The distributions of conditional removal, and the exact truth, against independent computations."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import norm

from bones.games.conditional.distribution import restored
from bones.games.conditional.fitting import TrainingRows
from bones.games.conditional.game import DrawsGame
from bones.games.players import numbered_players
from bones.models.model import Model
from bones.support.runtime import CPU
from tests.helpers.common import configured_problem, normal, rng, table_shapley
from tests.helpers.indices import coalitions

KINDS = ("gaussian", "copula", "forest")
KNOWN = ("game.removal=conditional", "game.conditional=known", "instances=3")


def fitted(kind, x, draws=200, categories=()):
    is_category = torch.tensor([at in categories for at in range(x.shape[1])])
    return TrainingRows(x, numbered_players(x.shape[1]).names, is_category, is_category).fitted(
        kind, draws, 0
    )


def imputed(distribution, row, kept, draws=200):
    keep = torch.tensor([[at in kept for at in range(len(row))]])
    return distribution.impute(
        torch.tensor([row], dtype=torch.float64).where(keep, 0), keep, torch.arange(draws)[None]
    )[0]


@pytest.mark.parametrize("form", ["cosine", "linear"])
def test_the_gaussian_closed_form_agrees_with_a_long_monte_carlo_run(form):
    problem = configured_problem(
        "dataset=gaussian_strong", f"blackbox.form={form}", "blackbox.pairs=4", *KNOWN
    )
    covariance, x = 0.9 ** np.abs(np.subtract.outer(range(8), range(8))), problem.x[0].numpy()
    slopes, weights = np.array([0.2, -0.8, 1, 0.5, -0.8, 0.6, -0.7, -0.6]), np.array([0.8, -1, -2, 1.5])
    for keep in rng().random((6, 8)) < np.linspace(0, 0.7, 6)[:, None]:
        gain = covariance[~keep][:, keep] @ np.linalg.inv(covariance[keep][:, keep])
        rest, rows = covariance[~keep][:, ~keep] - gain @ covariance[keep][:, ~keep], np.tile(x, (500_000, 1))
        rows[:, ~keep] = rng(1).multivariate_normal(gain @ x[keep], rest, len(rows))
        a, b = rows[:, ::2], rows[:, 1::2]
        singles, pairs = (rows, a * b) if form == "linear" else (np.cos(rows), a * b + a * b**2 + b * a**2)
        outputs = 1 + singles @ slopes + pairs @ weights
        found = problem.game(problem.x[:1], torch.from_numpy(keep)[None, None]).item()
        assert abs(found - outputs.mean()) <= 4 * outputs.std() / len(rows) ** 0.5


@pytest.mark.parametrize("kept", [[], [5], [0, 6], [2, 5, 7]])
def test_the_mixed_closed_form_agrees_with_the_tables_own_rows_near_the_instance(kept):
    problem = configured_problem("dataset=mixed", "dataset.rows=1000000", "reference.mode=none", *KNOWN)
    rows, x = problem.plan.train, problem.x[:1]
    outputs = problem.blackbox.network(rows[((rows - x)[:, kept].abs() < 0.05).all(1)])
    found = problem.game(x, torch.isin(torch.arange(8), torch.tensor(kept))[None, None]).item()
    assert len(outputs) > 500 and abs(found - outputs.mean()) < 4 * outputs.std() / len(outputs) ** 0.5


@pytest.mark.parametrize("columns", [1, 2, 7, 10])
def test_the_chains_formula_gives_the_values_of_the_definition(columns):
    problem = configured_problem(
        "dataset=gaussian", "dataset.correlation=-0.7", f"dataset.columns={columns}", *KNOWN
    )
    table = problem.game(problem.x[1:2], coalitions(columns)[None])[0]
    assert problem.game.has_closed_form
    torch.testing.assert_close(problem.reference[1], table_shapley(table)[:, 0])


@pytest.mark.parametrize("dataset", ["gaussian", "mixed"])
def test_the_draws_of_a_known_distribution_approach_its_closed_form(dataset):
    problem = configured_problem(f"dataset={dataset}", "game.background=20000", *KNOWN)
    game = DrawsGame(
        problem.blackbox.model("value"), problem.plan.removal.distribution, 20000, problem.players, CPU
    )
    keep = torch.from_numpy(rng().random((3, 5, 8)) < 0.4)
    torch.testing.assert_close(game(problem.x, keep), problem.game(problem.x, keep), atol=0.3, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_a_duplicate_follows_its_twin_and_a_constant_stays(kind):
    first, other = normal(2, 600)
    rows = imputed(
        fitted(kind, torch.stack([first, 3 * first, other, 0 * other + 0.1], 1)), [1.2, 0, 0, 0], [0]
    )
    assert (rows[:, 1] - 3.6).abs().max() < (1e-3 if kind == "gaussian" else 0.1) and (
        rows[:, 3] == 0.1
    ).all()
    assert abs(rows[:, 2].mean()) < 0.2 and 0.85 < rows[:, 2].std() < 1.15


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("odd", ["flag", "sentinel", "heavy tail", "rare levels"])
def test_an_odd_column_leaves_the_relations_of_the_others(kind, odd):
    first, noise, other = normal(3, 2000)
    columns = {
        "flag": np.eye(2000, 1),
        "sentinel": other[:, None].numpy() + 9999 * np.eye(2000, 1),
        "heavy tail": rng(1).pareto(0.8, (2000, 1)),
        "rare levels": np.eye(2000, 30),
    }[odd]
    x = torch.column_stack([first, 3 * first, 0.8 * first + 0.6 * noise, torch.from_numpy(columns)])
    rows = imputed(fitted(kind, x), [1.2] + [0] * (x.shape[1] - 1), [0])
    assert (rows[:, 1] - 3.6).abs().max() < 0.1 and rows[:, 2].mean() == pytest.approx(0.96, abs=0.1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("unit", [1e-170, 1e160])
def test_the_unit_of_the_columns_changes_nothing(kind, unit):
    x = normal(300, 2).cumsum(1)
    scaled = imputed(fitted(kind, x * unit), [unit, 0], [0])
    torch.testing.assert_close(scaled / unit, imputed(fitted(kind, x), [1, 0], [0]))


@pytest.mark.parametrize("sentinel", range(0, 5000, 1000))
def test_auto_sees_an_outlier_wherever_it_lies(sentinel):
    first, other = normal(2, 5000)
    x, no_category = torch.stack([first, 3 * first, other], 1), torch.zeros(3, dtype=torch.bool)
    x[sentinel, 0] = 9999
    model, rows = Model(torch.nn.Hardtanh(-4, 4), "value"), TrainingRows(x, "abc", no_category, no_category)
    assert rows.best_kind(model, numbered_players(3), CPU, 0)[0] != "gaussian"


def test_a_forest_matches_twins_even_at_their_rare_levels():
    code = torch.from_numpy(rng().integers(300, size=1000)).double()
    names = torch.from_numpy(rng(1).permutation(300)).double()
    flag = (torch.arange(1000) < 3).double()
    forest = fitted("forest", torch.stack([code, flag, names[code.long()], 5 - flag], 1), categories=[0, 2])
    for each in code[:20].long():
        assert (imputed(forest, [0, 0, names[each], 0], [2])[:, 0] == each).all()
    assert (imputed(forest, [0, 0, 0, 4], [3])[:, 1] == 1).all()
    rows = imputed(forest, [0, 9, 0, 0], [1])  # No training row has this flag.
    assert (names[rows[:, 0].long()] == rows[:, 2]).all() and rows.isfinite().all()


@pytest.mark.parametrize("kind", ["copula", "forest"])
def test_skewed_columns_get_their_own_conditional_quantiles(kind):
    first, noise = normal(2, 4000)
    rows = imputed(fitted(kind, torch.stack([first, 0.8 * first + 0.6 * noise], 1).exp()), [np.e, 0], [0])
    levels = [0.1, 0.5, 0.9]
    np.testing.assert_allclose(np.quantile(rows[:, 1], levels), np.exp(norm.ppf(levels, 0.8, 0.6)), rtol=0.1)


def test_a_forest_learns_categories_gaps_and_a_curve():
    number, noise = normal(2, 4000)
    sign, square = (number > 0).double(), (number**2 + noise / 10).where(number < 1, torch.nan)
    forest = fitted("forest", torch.stack([number, sign, square], 1), categories=[1])
    assert (imputed(forest, [0, 1, 0], [1])[:, 0] > 0).double().mean() > 0.85
    assert (imputed(forest, [-1.5, 0, 0], [0])[:, 1] == 0).all()
    assert imputed(forest, [-1.5, 0, 0], [0])[:, 2].median() == pytest.approx(2.25, abs=0.3)
    assert imputed(forest, [1.5, 0, 0], [0])[:, 2].isnan().all()
    assert imputed(forest, [0, 0, np.nan], [2])[:, 0].median() > 1


@pytest.fixture(scope="module", params=KINDS)
def games(request):
    fit = fitted(request.param, normal(200, 4).cumsum(1), 12)
    model = Model(torch.nn.Softplus(), "value")
    return [DrawsGame(model, each, 12, numbered_players(4), CPU) for each in (fit, restored(fit.state()))]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 999))
def test_a_value_is_the_mean_of_its_draws_and_depends_on_nothing_removed(games, seed):
    (game, again), x, keep = (
        games,
        2 * normal(3, 4, seed=seed),
        torch.from_numpy(rng(seed).random((3, 5, 4)) < 0.5),
    )
    value = game(x, keep)[2, 4]
    row, kept = x[2:].where(keep[2, 4], torch.nan), keep[2, 4].expand(1, 12, 4)
    torch.testing.assert_close(again(row, kept[:, :1])[0, 0], value)
    torch.testing.assert_close(game.component(row, kept, torch.arange(12)[None])[0].mean(0), value)
