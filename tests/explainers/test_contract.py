"""What every file in conf/explainer must do."""

import copy
import inspect

import pytest
import torch
from torch.testing import assert_close

from bones.cli.config.components import build_method
from bones.explainers.batches import explain_in_batches
from bones.games.game import of_class
from tests.helpers.common import (
    TABLE_ESTIMATORS,
    configured_explainer,
    explain,
    make_task,
    marginal_shapley,
    normal,
    perceptron,
    rng,
    settings,
)

pytestmark = pytest.mark.parametrize("option", TABLE_ESTIMATORS)

X, BACKGROUND, TARGET = normal(5, 6), normal(8, 6, seed=1), torch.tensor([0, 1, 2, 1, 0])
BRIEF = {"steps": 20, "batch_size": 16, "pairs": 8, "width": 32, "surrogate_steps": 20}
THOROUGH = BRIEF | {
    "steps": 200,
    "surrogate_steps": 200,
    "batch_size": 64,
    "learning_rate": 0.01,
    "labelled_rows": 1024,
}


def values_of(option, task, x=X, target=TARGET, training=BRIEF, **options):
    return explain(configured_explainer(option, **training), task, x, target, **options).values


def usual_task(**options):
    return make_task(perceptron(6, 16, 16, 3), BACKGROUND, **{"budget": 32} | options)


def test_the_file_lists_the_constructors_defaults(option):
    section, explainer = settings(f"explainer={option}")["explainer"], configured_explainer(option)
    assert set(section) - {"_target_"} == set(inspect.signature(type(explainer)).parameters)
    assert build_method(option, section, 7).label in (option, f"{option} budget=7")


def test_shape_and_repeatability(option):
    first, again = (values_of(option, usual_task()) for _ in range(2))
    assert first.shape == (5, 6) and first.isfinite().all()
    assert torch.equal(first, again)


def test_the_seed_matters_unless_the_method_is_deterministic(option):
    explainer = configured_explainer(option)
    is_random = explainer.uses_budget or hasattr(explainer, "steps")
    assert torch.equal(values_of(option, usual_task()), values_of(option, usual_task(), seed=1)) != is_random


def test_chunks_and_batches_change_nothing(option):
    assert_close(
        values_of(option, usual_task(chunk_rows=50), batch=2),
        values_of(option, usual_task()),
        atol=1e-5,
        rtol=0,
    )


@pytest.mark.parametrize("extra", [0, 1, 17])
def test_the_budget_is_respected_from_the_minimum_up(option, extra):
    explainer = configured_explainer(option, **BRIEF)
    task = usual_task(budget=explainer.minimum_budget(6, 8) + extra)
    explainer.fit(task, rng())
    _, rows = explain_in_batches(explainer, task, X, TARGET, rng(), size=5)
    assert rows <= 5 * 8 * (task.budget if explainer.uses_budget else 2 * 6**2)


def test_the_black_box_and_the_data_are_unchanged(option):
    task = usual_task()
    network = task.blackbox.network
    before = copy.deepcopy([network.state_dict(), task.background, task.train, torch.get_rng_state()])
    values_of(option, task)
    assert_close(
        [network.state_dict(), task.background, task.train, torch.get_rng_state()], before, atol=0, rtol=0
    )
    assert not any(module.training or module._forward_hooks for module in network.modules())
    assert not any(
        parameter.requires_grad or parameter.grad is not None for parameter in network.parameters()
    )


@pytest.mark.parametrize("players", [1, 2, 6])
def test_it_comes_near_the_truth_for_each_instances_own_class(option, players):
    train = normal(400, players, seed=3)
    x, background = X[:, :players], train[:100]
    task = make_task(perceptron(players, 16, 3, gain=1), background, budget=1024, train=train)
    truth = of_class(marginal_shapley(task.blackbox, x, background), TARGET)
    error = (values_of(option, task, x, training=THOROUGH) - truth).abs().sum() / truth.abs().sum()
    assert error < (0.2 if configured_explainer(option).estimand == "game" else 0.4)


def test_a_constant_column_gets_next_to_nothing(option):
    x, background, train = (
        rows.index_fill(1, torch.tensor(2), 0.1) for rows in (X, BACKGROUND, normal(200, 6, seed=3))
    )
    task = make_task(perceptron(6, 16, 3, gain=1), background, budget=4096, train=train)
    values = values_of(option, task, x, training=THOROUGH).abs()
    assert values[:, 2].mean() < 0.2 * values.mean()


def test_a_constant_model_gets_zeros(option):
    network = perceptron(6, 16, 3)
    network[0].weight.zero_()
    assert values_of(option, make_task(network, BACKGROUND)).abs().max() < 1e-3
