import pytest
import torch
from torch import nn

from bones.models.networks.mlp import Standardise, affine_layers
from tests.helpers.common import normal


def test_folded_layers_compute_what_the_network_does():
    x = 100 * normal(20, 3) + 7
    inner = nn.Sequential(nn.Linear(5, 4, bias=False), nn.Linear(4, 2))
    network = nn.Sequential(Standardise(x), nn.Linear(3, 5), nn.ReLU(), nn.Dropout(), inner).eval()
    (w1, b1), (w2, b2) = affine_layers(network)
    torch.testing.assert_close(((x @ w1.T + b1).relu() @ w2.T + b2).float(), network(x))


def test_a_constant_column_standardises_to_zero():
    x = torch.full((30, 1), 0.1, dtype=torch.float64)
    assert Standardise(x)(x).abs().max() < 1e-12


class Doubled(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def hooked():
    network = nn.Sequential(nn.Linear(2, 2))
    network.register_forward_hook(lambda module, inputs, output: -output)
    return network


@pytest.mark.parametrize(
    "network",
    [
        nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2)),
        nn.Sequential(nn.Linear(2, 2), nn.ReLU()),
        nn.Sequential(nn.ReLU(), nn.Linear(2, 2)),
        nn.Sequential(nn.Linear(2, 2), nn.Dropout()).train(),
        Doubled(2, 2),
        hooked(),
    ],
)
def test_anything_else_is_not_mistaken_for_a_perceptron(network):
    assert affine_layers(network) is None
