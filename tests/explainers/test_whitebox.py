import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from bones.explainers.whitebox import dasp
from bones.explainers.whitebox.gradient_shap import GradientSHAP
from bones.games.game import of_class
from bones.games.players import numbered_players
from bones.models.networks.mlp import affine_layers
from tests.helpers.common import Function, configured_explainer, explain, make_task, normal, perceptron

WHITE_BOX = ["deepshap", "gradient_shap", "dasp"]
X, BACKGROUND, TARGET = normal(3, 7), normal(10, 7, seed=1), torch.tensor([2, 0, 1])


@pytest.mark.parametrize("players", [1, 2, 7])
@pytest.mark.parametrize("option", WHITE_BOX)
def test_a_linear_model_has_its_closed_form(option, players):
    network, x, background = perceptron(players, 3), X[:, :players], BACKGROUND[:, :players]
    values = explain(
        configured_explainer(option), make_task(network, background, output="logit"), x, TARGET
    ).values
    assert_close(values, network[0].weight[TARGET] * (x - background.mean(0)), atol=1e-6, rtol=0)


@pytest.mark.parametrize("option", WHITE_BOX)
def test_a_model_outside_torch_is_declined_with_a_reason(option):
    task = make_task(Function(lambda x: torch.from_numpy(np.tanh(x.detach().numpy()))), BACKGROUND)
    assert configured_explainer(option).unsupported(task).startswith(option)


def test_gradient_shap_agrees_with_shap_within_sampling_error():
    import shap

    network = nn.Sequential(perceptron(7, 16, 3).float(), nn.Softmax(1))
    x, background = X.float(), BACKGROUND.float()
    task = make_task(network, background, budget=400, output="logit")
    ours = explain(GradientSHAP(), task, x, TARGET)
    peer = shap.GradientExplainer(network, background, batch_size=4000)
    theirs, variances = peer.shap_values(x, nsamples=4000, rseed=0, return_variances=True)
    theirs = of_class(torch.from_numpy(theirs), TARGET)
    # shap divides its variance by the root of the number of samples, not by the number.
    their_variance = of_class(torch.from_numpy(np.stack(variances, -1)), TARGET) / 4000**0.5
    errors = (2 * their_variance).sqrt()  # We take as many points, and spread them evenly over the rows.
    assert errors.mean() < 0.05 * theirs.abs().mean()
    assert ((ours.values - theirs).abs() < 4 * errors).all()


def test_gradient_shap_gives_no_standard_errors_since_its_limit_is_not_the_shapley_value():
    """For x0 x1^2 from 0 to 1, the gradients give 1/3 and 2/3, and the Shapley values are both 1/2."""
    model, x = Function(lambda x: x[:, :1] * x[:, 1:] ** 2), torch.ones(1, 2).double()
    estimate = explain(GradientSHAP(), make_task(model, 0 * x, budget=20_000, output="logit"), x)
    assert estimate.values[0].tolist() == pytest.approx([1 / 3, 2 / 3], abs=0.015)
    assert estimate.standard_errors is None


@pytest.mark.parametrize("players", [2, 3, 7])
def test_dasps_first_moments_are_those_of_every_coalition(players):
    network, x, baseline = perceptron(players, 5), X[:1, :players], BACKGROUND[:1, :players]
    mean, variance = dasp.first_layer_moments(
        affine_layers(network)[0], x, baseline, torch.arange(players).float(), numbered_players(x.shape[-1])
    )
    for player, size, joined in itertools.product(range(players), range(players), (0, 1)):
        others = [j for j in range(players) if j != player]
        coalitions = [{*each, *[player] * joined} for each in itertools.combinations(others, size)]
        keep = torch.tensor([[j in each for j in range(players)] for each in coalitions])
        sums = network(torch.where(keep, x, baseline)).float()
        assert_close(
            (mean[joined, 0, player, size], variance[0, player, size]),
            (sums.mean(0), sums.var(0, correction=0)),
        )


def test_dasps_propagated_moments_match_sampling():
    mean, deviation = (
        torch.tensor([-9.0, -1.0, 0.0, 0.5, 2.0, 50.0]),
        torch.tensor([1.0, 2.0, 1.0, 0.0, 1.5, 0.01]),
    )
    layer = perceptron(6, 4).float()
    samples = layer((mean + deviation * normal(400_000, 6).float()).relu()).double()
    found_mean, found_variance = dasp.propagate(affine_layers(layer), mean, deviation.square())
    assert_close(found_mean.double(), samples.mean(0), atol=0.01, rtol=0)
    assert_close(found_variance.double(), samples.var(0), atol=0, rtol=0.015)


@pytest.mark.parametrize("output", ["probability", "logit"])
def test_dasp_is_exact_for_two_players_and_close_for_many(output):
    for players, tolerance in ((2, 1e-5), (12, 0.1)):
        x, network = normal(3, players), perceptron(players, 32, 32, 3)
        task = make_task(network, normal(10, players, seed=1), output=output)
        truth = of_class(task.game.shapley_values(x), TARGET)
        assert (
            explain(dasp.DASP(), task, x, TARGET).values - truth
        ).abs().sum() < tolerance * truth.abs().sum()
