import pytest
import torch
from torch.testing import assert_close

from bones.data.batches import hold_out
from bones.experiment import run_experiment
from bones.explainers.neural.amortized import Amortized
from bones.explainers.neural.fastshap import FastSHAP, FastSHAPModule, PairBatch
from bones.games.coalitions import odd_part, with_complements
from bones.metrics.distances import L1
from bones.training import Schedule
from tests.support import (
    Function,
    TableGame,
    configured_explainer,
    configured_problem,
    explain,
    make_task,
    normal,
    perceptron,
    rng,
)

real = pytest.mark.real_data


def relative_l1(option, *overrides):
    problem = configured_problem(*overrides)
    result = run_experiment(problem, configured_explainer(option), {"l1": L1()}, budget=128, seed=0)
    assert result.metrics["efficiency_gap"] < 1e-6
    return result.metrics["l1"] / problem.reference.abs().sum(1).mean()


@pytest.mark.parametrize(
    "dataset", ["monks", *(pytest.param(name, marks=real) for name in ("wbc", "magic", "census"))]
)
def test_fastshap_is_within_a_tenth_by_default(dataset):
    assert relative_l1("fastshap", f"dataset={dataset}") <= 0.10


@pytest.mark.parametrize(
    ("dataset", "limit"),
    [
        ("monks", 0.10),
        *(pytest.param(*case, marks=real) for case in [("wbc", 0.10), ("magic", 0.05), ("census", 0.05)]),
    ],
)
def test_amortized_meets_its_targets_by_default(dataset, limit):
    assert relative_l1("amortized", f"dataset={dataset}") <= limit


def test_amortizations_labels_are_unbiased_even_with_fewer_walks_than_background_rows():
    game, x = make_task(perceptron(4, 8, 3), normal(7, 4)).game, normal(1, 4, seed=1)
    labels = Amortized(walks=3).reusable_batch(game, x.repeat(5000, 1), rng()).labels
    assert ((labels.mean(0) - game.shapley_values(x)[0]).abs() < 4 * labels.std(0) / 5000**0.5).all()


def test_the_loss_is_the_papers_up_to_a_constant():
    game = TableGame(normal(3, 2**5, 2))
    x, keep = game.instances, normal(3, 7, 5) > 0
    (empty, full), both = game.ends(x), with_complements(keep)
    batch = PairBatch(x, full - empty, keep, odd_part(game(x, both)))
    gaps = []
    for seed in range(2):
        raw = normal(3, 5, 2, seed=seed)
        phi = raw + ((full - empty)[:, None] - raw.sum(1, keepdim=True)) / 5
        papers = 5 * (game(x, both) - empty[:, None] - both.double() @ phi).square().mean((1, 2))
        module = FastSHAPModule(Function(None), Schedule(1, 1), None)
        module.network.forward = lambda x, totals, raw=raw: raw.float()
        gaps.append(papers - module.loss(batch))
    assert_close(*gaps, atol=1e-4, rtol=0)


def test_held_out_rows_are_not_trained_on():
    train, held_out = hold_out(torch.arange(100), rng())
    assert len(held_out) == 10
    assert sorted([*train.tolist(), *held_out.tolist()]) == list(range(100))


def test_a_training_set_smaller_than_a_batch_still_trains():
    train = normal(5, 3)
    task = make_task(perceptron(3, 8, 2), train, train=train)
    truth = task.game.shapley_values(train)[..., 0]
    values = explain(FastSHAP(steps=300, batch_size=32, pairs=16), task, train).values
    assert (values - truth).abs().sum() < 0.1 * truth.abs().sum()
