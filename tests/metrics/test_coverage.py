"""The metric `coverage`, and the regressions' standard errors that it checks."""

from types import SimpleNamespace

import pytest
import torch

import bones
from bones.explainers.traditional.kernelshap import KernelSHAP, LeverageSHAP
from bones.metrics.coverage import Coverage
from tests.helpers.common import TableGame, explain, make_task, marginal_shapley, normal, perceptron


def test_a_value_that_is_exact_but_for_rounding_is_left_out():
    reference = torch.tensor([[1.0, 2, 0, 3, 4], [1, 2, 0, 3, 4]], dtype=torch.float64)
    errors = torch.tensor([[0.19, -0.2, 1e-12, 0.1, 0], [0, 0, 0, 0, 0]])
    claimed = torch.tensor([[0.1, 0.1, 1e-17, 0, 0.1], [0, 0, 0, 0, 0]])
    problem = SimpleNamespace(reference=reference, empty=torch.zeros(2))
    first, second = Coverage().score(bones.Estimate(reference + errors, claimed), problem)
    assert first == pytest.approx(1 / 3) and second.isnan()


def test_rounding_is_no_miss():
    reference = torch.full((1, 4), 2.5, dtype=torch.float64)
    errors, claimed = torch.tensor([[1.2e-5, -1.2e-5, 1.2e-5, 1e-4]]), torch.full((1, 4), 2e-6)
    problem = SimpleNamespace(reference=reference, empty=torch.zeros(1))
    assert Coverage().score(bones.Estimate(reference + errors, claimed), problem).item() == 0.75


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_linear_models_exact_values_have_no_coverage(dtype):
    model, x, background = perceptron(12, 1).to(dtype), normal(20, 12), normal(5, 12, seed=1)
    names = ["rowwise", "kernelshap", "permutation"]
    found = bones.compare(model, x, background, names, budget=200, metrics=["coverage"], returns="values")
    assert (found.scores["coverage_undefined"] == 20).all()


def test_only_methods_with_standard_errors_get_it():
    names, x, background = ["monte_carlo", "odd_gp", "exact"], normal(30, 7), normal(20, 7, seed=1)
    found = bones.compare(perceptron(7, 16, 1), x, background, names, budget=40, metrics=["coverage"])
    sampled = found.explanations["monte_carlo"]
    inside = (sampled.values - found.reference.values).abs() <= 1.96 * sampled.standard_errors
    assert found.scores["coverage"].dropna().to_dict() == {
        "monte_carlo": pytest.approx(inside.mean(axis=None))
    }


@pytest.mark.parametrize("method", [KernelSHAP, LeverageSHAP])
@pytest.mark.parametrize("budget", [32, 128, 900])
def test_a_regressions_standard_errors_match_its_spread_over_seeds(method, budget):
    x, background = normal(4, 10), normal(3, 10, seed=1)
    task = make_task(perceptron(10, 16, 16, 2), background, budget)
    truth = marginal_shapley(task.blackbox, x, background)[..., 0].repeat(50, 1)
    found = explain(method(), task, x.repeat(50, 1))
    assert 0.91 < ((found.values - truth).abs() < 1.96 * found.standard_errors).double().mean() < 0.99


def test_a_regression_claims_nothing_without_spare_pairs_and_no_error_with_all():
    game = TableGame(normal(2, 64, 1))
    assert explain(KernelSHAP(), game.task(14), game.instances).standard_errors is None
    assert explain(KernelSHAP(), game.task(62), game.instances).standard_errors.min() > 0
    assert not explain(KernelSHAP(), game.task(64), game.instances).standard_errors.any()
