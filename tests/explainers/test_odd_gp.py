import pytest
import torch
from torch.testing import assert_close

from bones.explainers.traditional.leverage_shap import LeverageSHAP
from bones.explainers.traditional.odd_gp import OddGP
from bones.explainers.traditional.odd_gp.design import extend_design
from bones.explainers.traditional.odd_gp.fitting import _misfit_gradient
from bones.explainers.traditional.odd_gp.process import GaussianProcess
from tests.support import TableGame, configured_problem, explain, normal, table_shapley


def all_signs(players):
    return ((torch.arange(2**players)[:, None] >> torch.arange(players) & 1) * 2.0 - 1).double()


def some_kernel(players, bend=1.0):
    return GaussianProcess(normal(1, players).abs() / 2, bend * normal(1, players, seed=1))


def test_the_covariances_are_the_stated_kernels_parts():
    process, signs = some_kernel(4, bend=0.3), all_signs(4)

    def stated(first, second):
        differing = ((first[:, None] != second) * process.rates).sum(2)
        return (-differing - ((first[:, None] - second) @ process.direction[0]).square() / 2).exp()

    odd, even = process.parts(signs[None], signs[None])
    assert_close(odd[0], stated(signs, signs) - stated(signs, -signs))
    assert_close(even[0], stated(signs, signs) + stated(signs, -signs))
    assert_close(process.odd_variance(signs[None])[0], odd[0].diagonal())


@pytest.mark.parametrize("bend", [0, 0.3, 3])
@pytest.mark.parametrize("players", [2, 5, 8])
def test_the_closed_form_matches_the_definition(players, bend):
    process, signs = some_kernel(players, bend), all_signs(players)[None]
    table = process.parts(signs, signs)[0][0]
    assert_close(process.shapley_sections(signs)[0], table_shapley(table).T, atol=1e-11, rtol=0)


def test_the_likelihoods_gradient_matches_autograd():
    root, observed = normal(6, 20), normal(6, seed=1)
    covariance = (root @ root.T).requires_grad_()
    (3 * (observed @ covariance.inverse() @ observed).log() + covariance.logdet() / 2).backward()
    assert_close(_misfit_gradient(covariance[None], observed[None])[0], covariance.grad, atol=1e-7, rtol=0)


def test_each_pick_lowers_the_variance_most():
    process, candidates = some_kernel(6, bend=0.2), all_signs(6)[None, 32:]
    covariance, sections = (
        process.parts(candidates, candidates)[0][0],
        process.shapley_sections(candidates)[0],
    )

    def explained(picks):
        return (sections[picks] * torch.linalg.solve(covariance[picks][:, picks], sections[picks])).sum()

    expected = [31, 4]
    while len(expected) < 10:
        expected.append(max(set(range(32)) - set(expected), key=lambda pick: explained([*expected, pick])))
    assert extend_design(process, candidates, torch.ones(1, 32), torch.tensor([[31, 4]]), 10).tolist() == [
        expected
    ]


def test_past_its_cap_it_declines_unless_the_budget_covers_the_game():
    game = TableGame(normal(1, 2**8, 1))
    assert "max_budget=100" in OddGP(max_budget=100).unsupported(game.task(101))
    assert (
        OddGP(max_budget=100).unsupported(game.task(100))
        is OddGP(max_budget=100).unsupported(game.task(256))
        is None
    )


@pytest.mark.real_data
@pytest.mark.parametrize("dataset", ["magic", "census"])
def test_it_errs_at_most_two_thirds_as_much_as_leverage_shap(dataset):
    problem = configured_problem(f"dataset={dataset}")
    ours, leverage = (
        (explain(explainer, problem.task(128), problem.x, problem.target).values - problem.reference)
        .abs()
        .sum()
        for explainer in (OddGP(), LeverageSHAP())
    )
    assert ours <= 2 / 3 * leverage
