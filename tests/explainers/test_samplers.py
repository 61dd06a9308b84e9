from itertools import pairwise

import pytest
import torch
from torch.testing import assert_close

from bones.explainers.intervals import average
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.explainers.traditional.permutation import MonteCarlo
from bones.games.game import of_class
from tests.helpers.common import (
    TABLE_ESTIMATORS,
    Function,
    TableGame,
    configured_explainer,
    explain,
    make_task,
    normal,
    perceptron,
    table_shapley,
)

SAMPLERS = [
    option
    for option in TABLE_ESTIMATORS
    if (explainer := configured_explainer(option)).uses_budget and explainer.estimand == "game"
]
UNBIASED = ["monte_carlo", "permutation", "unbiased_kernelshap"]
TABLE = normal(2**8, 1)


def repeated(option, budget, times):
    """Independent estimates of the one random table."""
    game = TableGame(TABLE.expand(times, -1, -1))
    return explain(configured_explainer(option), game.task(budget), game.instances)


@pytest.mark.parametrize("option", SAMPLERS)
def test_error_falls_as_the_budget_grows(option):
    x, background, network = normal(10, 11), normal(5, 11, seed=1), perceptron(11, 32, 32, 2, gain=3)
    truth = make_task(network, background).game.shapley_values(x)[..., 0]
    errors = [
        (explain(configured_explainer(option), make_task(network, background, budget), x).values - truth)
        .abs()
        .mean()
        for budget in (32, 128, 512)
    ]
    assert all(later < 0.7 * earlier for earlier, later in pairwise(errors))


@pytest.mark.parametrize("option", UNBIASED)
def test_the_unbiased_samplers_are_unbiased_on_a_random_table(option):
    values = repeated(option, budget=64, times=4000).values
    assert ((values.mean(0) - table_shapley(TABLE)[:, 0]).abs() < 4 * values.std(0) / 4000**0.5).all()


@pytest.mark.parametrize("option", UNBIASED)
def test_95_percent_intervals_cover_the_truth_that_often(option):
    estimate = repeated(option, budget=2048, times=300)
    covered = (estimate.values - table_shapley(TABLE)[:, 0]).abs() < 1.96 * estimate.standard_errors
    assert 0.93 < covered.double().mean() < 0.97


@pytest.mark.parametrize("option", ["kernelshap", "leverage_shap", "odd_gp", "shapiq"])
@pytest.mark.parametrize("players", [2, 3, 7, 8])
def test_a_regression_is_exact_once_the_budget_covers_the_game(option, players):
    game = TableGame(TABLE[None, : 2**players])
    values = explain(configured_explainer(option), game.task(2**players), game.instances).values
    assert_close(values[0], table_shapley(game.tables[0])[:, 0], atol=1e-6, rtol=0)


@pytest.mark.parametrize("option", sorted(set(SAMPLERS) - {"monte_carlo"}))
def test_values_add_up_at_a_small_budget(option):
    assert_close(repeated(option, budget=18, times=5).values.sum(1), (TABLE[-1] - TABLE[0]).expand(5))


def test_kernelshap_selects_no_features():
    weights, x, background = normal(40, 1), normal(2, 40, seed=1), normal(3, 40, seed=2)
    task = make_task(Function(lambda rows: rows @ weights), background, budget=200, output="logit")
    assert_close(explain(KernelSHAP(), task, x).values, (x - background.mean(0)) * weights.T)


def test_monte_carlo_shares_a_six_way_and_equally():
    ones = torch.ones(1, 6).double()
    task = make_task(
        Function(lambda rows: rows.prod(1, keepdim=True)), 0 * ones, budget=240_000, output="logit"
    )
    assert_close(explain(MonteCarlo(), task, ones).values, ones / 6, atol=0.01, rtol=0)


def test_monte_carlo_averages_over_the_background():
    x, task = normal(3, 4), make_task(perceptron(4, 8, 2), normal(30, 4, seed=1), budget=4000)
    estimate = explain(MonteCarlo(), task, x)
    truth = of_class(task.game.shapley_values(x), torch.zeros(3, dtype=torch.long))
    assert ((estimate.values - truth).abs() < 4 * estimate.standard_errors).all()


def test_averaging_in_blocks_gives_the_plain_mean_and_with_many_samples_the_plain_error():
    samples, game, is_exact = 1e3 + normal(2, 5000, 8), TableGame(TABLE[None]), torch.zeros(2, 8).bool()
    estimate, whole = (average(each, game, is_exact) for each in (samples.split([1, 30, 4969], 1), [samples]))
    assert_close((estimate.values, estimate.standard_errors), (samples.mean(1), whole.standard_errors))
    assert_close(estimate.standard_errors, samples.std(1) / 5000**0.5, rtol=2e-3, atol=0)
    assert average([samples[:, :3]], game, is_exact).standard_errors is None
