"""`check_explainer` passes what is right, and names what is wrong with each broken estimator."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from bones import Explainer
from bones.experiment.check import FAIL, PASS, check_explainer
from bones.explainers.traditional.permutation import Permutation
from tests.helpers.common import TABLE_ESTIMATORS, configured_explainer


def failures(make):
    return {verdict.check for verdict in check_explainer(make) if verdict.status == FAIL}


# Each of the others repeats one of these, and takes seconds.
@pytest.mark.parametrize(
    "option", sorted(set(TABLE_ESTIMATORS) - {"amortized", "fastshap_surrogate", "odd_gp"})
)
def test_the_built_in_explainers_pass(option):
    brief = configured_explainer(option).check_settings
    statuses = [verdict.status for verdict in check_explainer(lambda: configured_explainer(option, **brief))]
    assert FAIL not in statuses and statuses.count(PASS) >= 7


def spoiled(spoil):
    """A sound sampler whose values pass through `spoil`."""

    class Spoiled(Permutation):
        def explain(self, task, x, target, rng):
            return spoil(super().explain(task, x, target, rng).values)

    return Spoiled


def moved(source, destination, amount):
    def spoil(values):
        shift = amount * values.abs().mean(1)
        values[:, source] -= shift
        values[:, destination] += shift
        return values

    return spoil


class Unseeded(Permutation):
    def explain(self, task, x, target, rng):
        return super().explain(task, x, target, np.random.default_rng())


class OneSeed(Permutation):
    def explain(self, task, x, target, rng):
        return super().explain(task, x, target, np.random.default_rng(0))


class IgnoresBudget(Permutation):
    def explain(self, task, x, target, rng):
        return super().explain(replace(task, budget=40), x, target, rng)


class FirstClass(Permutation):
    def explain(self, task, x, target, rng):
        return super().explain(task, x, 0 * target, rng)


class Greedy(Permutation):
    def explain(self, task, x, target, rng):
        task.game(x, torch.ones(len(x), 20, task.game.players, dtype=torch.bool))
        return super().explain(task, x, target, rng)


class Meddling(Permutation):
    def fit(self, task, rng):
        task.blackbox.network.train()


class Overwriting(Permutation):
    def explain(self, task, x, target, rng):
        task.game.background.numpy()[0, 0] = 0
        return super().explain(task, x, target, rng)


class Erasing(Permutation):
    def fit(self, task, rng):
        task.train.zero_()


class Banzhaf(Explainer):
    """The classic mistake: every coalition equally likely."""

    def explain(self, task, x, target, rng):
        players = task.game.players
        keep = torch.from_numpy(rng.random((len(x), task.budget // (2 * players), players, players)) < 0.5)
        player = torch.eye(players, dtype=torch.bool)
        joined, left = (
            task.game.worth(x, each.flatten(1, 2), target) for each in (keep | player, keep & ~player)
        )
        return (joined - left).view(len(x), -1, players).mean(1)


BROKEN = {
    "transposed": (spoiled(lambda values: values.T), {"shape"}),
    "nan": (spoiled(lambda values: values / 0), {"finite values"}),
    "crashing": (spoiled(lambda values: 1 / 0), {"runs"}),
    "greedy": (Greedy, {"budget"}),
    "unseeded": (Unseeded, {"seeding"}),
    "one seed": (OneSeed, {"seeding"}),
    "meddling": (Meddling, {"black box unchanged"}),
    "erasing": (Erasing, {"game unchanged"}),
    "overwriting": (Overwriting, {"game unchanged"}),
    "scaled": (spoiled(lambda values: 0.95 * values), {"efficiency"}),
    "smoothed": (spoiled(lambda values: 0.8 * values + 0.2 * values.mean(1, keepdim=True)), {"dummy"}),
    "partial to a twin": (spoiled(moved(4, 7, 0.2)), {"symmetry"}),
    "sorted": (spoiled(lambda values: values.sort(1).values), {"column order"}),
    "ignores the budget": (IgnoresBudget, {"error falls with budget"}),
    "first class": (FirstClass, {"accuracy"}),
    "banzhaf": (Banzhaf, {"efficiency", "error falls with budget"}),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_estimator_fails_the_right_check(name):
    make, expected = BROKEN[name]
    found = failures(make)
    assert expected <= found
    assert not (found - expected) & {"shape", "finite values", "budget", "runs", "seeding"}
