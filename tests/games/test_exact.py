"""Exact values against the definition, the axioms and shap."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.perceptron import PerceptronGame
from bones.models.model import Model
from tests.helpers.common import (
    Function,
    TableGame,
    configured_problem,
    marginal_shapley,
    normal,
    perceptron,
    rng,
    table_shapley,
)

SEEDS = range(8)


def solve(table, chunk_rows=8192):
    game = TableGame(table[None], chunk_rows)
    return game.shapley_values(game.instances)[0]


def random_game(seed):
    """A table [2^d, 2], its coalitions as numbers, and two of its players' bits."""
    players = 2 + seed
    first, second = rng(seed).choice(players, 2, replace=False).tolist()
    return normal(2**players, 2, seed=seed), torch.arange(2**players), first, second


@pytest.mark.parametrize("chunk_rows", [1, 50, 8192])
@pytest.mark.parametrize("players", [1, 2, 3, 8])
def test_a_random_table_matches_the_definition(players, chunk_rows):
    game = TableGame(normal(3, 2**players, 2), chunk_rows)
    assert_close(
        game.shapley_values(game.instances), torch.stack([table_shapley(table) for table in game.tables])
    )
    assert game.meter.rows == 3 * 2**players


@pytest.mark.parametrize("seed", SEEDS)
def test_efficiency(seed):
    table, *_ = random_game(seed)
    assert_close(solve(table).sum(0), table[-1] - table[0])


@pytest.mark.parametrize("seed", SEEDS)
def test_symmetry(seed):
    table, coalitions, i, j = random_game(seed)
    only_one = (coalitions >> i & 1) != (coalitions >> j & 1)
    values = solve(table + table[coalitions ^ (only_one * (2**i + 2**j))])
    assert_close(values[i], values[j])


@pytest.mark.parametrize("seed", SEEDS)
def test_dummy(seed):
    table, coalitions, i, _ = random_game(seed)
    values = solve(table[coalitions & ~(2**i)] + 0.25 * (coalitions >> i & 1)[:, None])
    assert_close(values[i], torch.full((2,), 0.25).double())


@pytest.mark.parametrize("seed", SEEDS)
def test_additivity(seed):
    table, *_ = random_game(seed)
    other = normal(*table.shape, seed=seed + 100)
    assert_close(solve(table + 3 * other), solve(table) + 3 * solve(other))


def test_a_wide_product_game_has_its_closed_form():
    """Past sixteen players the halves are unequal. An AND of four shares 1 among the four."""
    members = [0, 7, 8, 17]
    model = Model(Function(lambda rows: rows[:, members].prod(1, keepdim=True)), "logit")
    values = marginal_game(model, torch.zeros(1, 18).double()).shapley_values(torch.ones(1, 18).double())
    assert_close(values[0, :, 0], torch.tensor([0.25 * (j in members) for j in range(18)]).double())


@pytest.mark.parametrize("output", ["probability", "logit"])
@pytest.mark.parametrize("widths", [(6, 16, 16, 2), (6, 9, 3), (6, 8, 8, 8, 4)])
def test_both_evaluators_match_the_definition_when_columns_coincide(widths, output):
    x, background = normal(4, 6).round(), normal(12, 6, seed=1).round()
    background[0] = x[0]
    model = Model(perceptron(*widths), output)
    expected = marginal_shapley(model, x, background)
    fast = marginal_game(model, background)
    assert isinstance(fast, PerceptronGame)
    for game in (fast, marginal_game(model, background, chunk_rows=3), MarginalGame(model, background, 7)):
        assert_close(game.shapley_values(x), expected, atol=1e-6, rtol=0)
        assert game.meter.rows == game.exact_rows(x) < 4 * 12 * 2**6 / 2


@pytest.mark.parametrize("cell", [300, 9999, -999_999, 999_999_999])
@pytest.mark.parametrize("rows", [1, 7, 12], ids="in {} rows".format)
def test_an_extreme_cell_in_the_background_rounds_nothing_else_away(cell, rows):
    x, background = normal(2, 5).float(), normal(12, 5, seed=1).float()
    background[:rows, 2] = cell
    network = perceptron(5, 33, 17, 2)
    expected = marginal_shapley(Model(network), x.double(), background.double())
    game = marginal_game(Model(network.float()), background, x=x)
    assert_close(game.shapley_values(x), expected, atol=1e-6, rtol=0)


def test_a_column_in_large_units_keeps_the_fast_path():
    x, background, network = normal(2, 5), normal(12, 5, seed=1), perceptron(5, 33, 17, 2)
    expected = marginal_shapley(Model(network), x, background)
    network[0].weight /= 1e3
    network[0].bias -= 1e9 * network[0].weight.sum(1)
    game = marginal_game(Model(network), 1e9 + 1e3 * background, x=1e9 + 1e3 * x)
    assert isinstance(game, PerceptronGame)
    assert_close(game.shapley_values(1e9 + 1e3 * x), expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize(
    "overrides",
    [
        ["game.output=probability"],
        ["game.output=logit"],
        ["game.output=logit", "blackbox.steps=100"],
        ["game.removal=baseline", "game.target=label"],
        pytest.param(["dataset=wbc"], marks=pytest.mark.real_data),
        pytest.param(["dataset=census"], marks=pytest.mark.real_data),
        pytest.param(["dataset=magic"], marks=pytest.mark.real_data),
    ],
    ids=" ".join,
)
def test_the_reference_matches_shap(overrides):
    import shap

    problem = configured_problem("instances=5", *overrides)
    model = problem.task(1).blackbox
    peer = shap.explainers.Exact(
        lambda rows: model(torch.tensor(rows)).double().numpy(), problem.plan.background.numpy()
    )
    explanation = peer(problem.x.numpy(), silent=True)
    chosen = np.arange(5), problem.target.numpy()
    # The network is float32, whose numbers near a logit of 30 lie 2e-6 apart. Below 16, 1e-6 stands.
    tolerance = max(1e-6, np.spacing(np.float32(problem.full.abs().max())))
    expected = explanation.values.swapaxes(1, 2)[chosen]
    np.testing.assert_allclose(problem.reference, expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(problem.empty, explanation.base_values[chosen], atol=tolerance, rtol=0)
