import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from bones.explainers.whitebox.deepshap import DeepSHAP
from bones.games.game import of_class
from bones.support.runtime import seeded_torch
from tests.helpers.common import Function, explain, make_task, normal, perceptron, rng

X, BACKGROUND = 2 * normal(4, 12).float(), 2 * normal(6, 12, seed=1).float()
TARGET = torch.tensor([0, 1, 2, 1])


def task_of(network, output="logit"):
    network = network.eval().requires_grad_(False)
    return make_task(network, BACKGROUND, output=output, train=BACKGROUND)


def values_of(task):
    assert DeepSHAP().unsupported(task) is None
    return explain(DeepSHAP(), task, X, TARGET).values


def tokens(*layers):
    """Three tokens of width eight, made from the twelve columns."""
    return [nn.Linear(12, 24), nn.Unflatten(1, (3, 8)), *layers, nn.Flatten(), nn.Linear(24, 3)]


def around(function):
    return [
        nn.Linear(12, 8),
        function if isinstance(function, nn.Module) else Function(function),
        nn.Linear(8, 3),
    ]


def causal_attention(h):
    scores = (h @ h.mT).masked_fill(torch.ones(3, 3, dtype=torch.bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ h


def in_place(h):
    h = h.clone()
    h[:, :4] *= h[:, 4:].sigmoid()
    h += 1
    return h.relu_()


def batch_norm():
    layer = nn.BatchNorm1d(8)
    layer(3 * torch.randn(20, 8) + 1)
    return layer


NETWORKS = {
    "gelu": lambda: around(nn.GELU()),
    "layer norm": lambda: around(nn.LayerNorm(8)),
    "layer norm by hand": lambda: around(
        lambda h: (h - h.mean(1, keepdim=True)) / (h.std(1, keepdim=True) + 0.1)
    ),
    "batch norm": lambda: around(batch_norm()),
    "saturated softmax": lambda: around(lambda h: (100 * h).softmax(1)),
    "log softmax": lambda: around(nn.LogSoftmax(1)),
    "gate": lambda: around(lambda h: h.tanh() * h.flip(1).detach() + torch.ones_like(h)),
    "maximum": lambda: around(lambda h: torch.maximum(h, h.roll(1, 1))),
    "in place": lambda: around(in_place),
    "activations": lambda: around(
        nn.Sequential(nn.SiLU(), nn.ELU(), nn.PReLU(), nn.Softplus(), nn.Hardswish())
    ),
    "convolution": lambda: tokens(nn.Conv1d(3, 3, 3, padding=1), nn.LeakyReLU(), nn.AvgPool1d(3, 1, 1)),
    "masked attention": lambda: tokens(Function(causal_attention)),
    "fused attention": lambda: tokens(
        Function(lambda h: F.scaled_dot_product_attention(h, h, h, is_causal=True))
    ),
    "transformer": lambda: tokens(
        *(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True) for _ in range(2))
    ),
}


@pytest.mark.parametrize("output", ["probability", "logit"])
@pytest.mark.parametrize("name", NETWORKS)
def test_values_add_up_to_the_games_total(name, output):
    with seeded_torch(rng()):
        task = task_of(nn.Sequential(*NETWORKS[name]()), output)
    total = task.game.total(X, TARGET)
    assert total.abs().max() > 0.005
    assert_close(values_of(task).sum(1), total, atol=1e-4, rtol=0)


def test_one_network_written_three_ways_gives_the_same_values():
    modules = perceptron(12, 8, 8, 3).float()
    first, _, second, _, last = modules
    shared = nn.ReLU(inplace=True)
    reused = nn.Sequential(first, shared, second, shared, last)
    functional = Function(
        lambda x: last(torch.relu(F.relu(x @ first.weight.T + first.bias) @ second.weight.T + second.bias))
    )
    expected = values_of(task_of(modules, "probability"))
    for network in (reused, functional):
        assert_close(values_of(task_of(network, "probability")), expected, atol=1e-6, rtol=0)


def test_it_agrees_with_shap_on_a_relu_networks_logits():
    import shap

    network = perceptron(12, 16, 16, 3).float()
    expected = torch.from_numpy(shap.DeepExplainer(network, BACKGROUND).shap_values(X))
    assert_close(values_of(task_of(network)), of_class(expected, TARGET).double(), atol=1e-5, rtol=0)


def test_a_product_gets_its_exact_shapley_values():
    task = task_of(Function(lambda x: x[:, :3] * x[:, 3:6]))
    assert_close(values_of(task), of_class(task.game.shapley_values(X), TARGET), atol=1e-5, rtol=0)


def test_a_two_class_softmax_is_a_sigmoid():
    linear = perceptron(12, 2).float()
    target = torch.ones(4, dtype=torch.long)
    as_sigmoid = Function(lambda x: linear(x).diff().sigmoid().repeat(1, 2))
    through_softmax = explain(DeepSHAP(), task_of(linear, "probability"), X, target).values
    assert_close(
        through_softmax, explain(DeepSHAP(), task_of(as_sigmoid), X, target).values, atol=1e-6, rtol=0
    )


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: x.sort(1).values, "no rule for aten.sort"),
        (lambda x: x.cumprod(1), "no rule for aten.cumprod"),
        (lambda x: torch.where(x > 0, x, 0), "no rule for aten.gt"),
        (lambda x: x.long().float(), "no rule for aten._to_copy"),
        (lambda x: x.div(2, rounding_mode="floor"), "no rule for aten.div"),
        (lambda x: x.abs() ** x.flip(1), "no rule for aten.pow"),
        (lambda x: x if x.sum() > 0 else -x, "cannot trace"),
        (lambda x: x + torch.from_numpy(np.tanh(x.numpy())), "cannot trace"),
    ],
)
def test_what_has_no_rule_is_refused_by_name(function, named):
    assert named in DeepSHAP().unsupported(task_of(Function(function)))
