import itertools

import numpy as np
import pytest
import torch
from scipy.stats import spearmanr

import bones
from tests.helpers.common import rng

KEEP = np.array(list(itertools.product([False, True], repeat=5)))
TABLE = rng().integers(6, size=32).astype(float)  # Many values are tied.


def game(keep):
    return TABLE[keep @ 2 ** np.arange(5)[::-1]]


class Given(bones.Explainer):
    def __init__(self, values):
        self.values = values

    def explain(self, task, x, target, rng):
        return torch.tensor([self.values], dtype=torch.float64)


def score(metric, values, game=game, **settings):
    found = bones.compare_games(
        game, len(values), {"given": Given(values)}, metrics={metric: settings}, reference="none"
    )
    return found.scores[metric].item() if metric in found.scores else np.nan


@pytest.mark.parametrize("values", [[3, -1, 0.5, 2, 0.1], [1, 1, 0, 0, -1]])
def test_lds_is_spearmans_rho_over_every_coalition_of_a_small_game(values):
    assert score("lds", values) == pytest.approx(spearmanr(KEEP @ values, game(KEEP)).statistic)


def test_lds_on_sampled_masks_rewards_a_monotone_function_of_the_sum():
    weights = rng().normal(size=20)
    assert score("lds", list(weights), lambda keep: np.exp(keep @ weights)) == pytest.approx(1, abs=1e-3)
    assert score("lds", list(-weights), lambda keep: keep @ weights, masks=30) == pytest.approx(-1)


def test_lds_of_no_attributions_is_zero_and_of_a_constant_game_undefined():
    assert score("lds", [0] * 5) == 0 and np.isnan(score("lds", [1, 2, 3], lambda keep: 0 * keep[:, 0]))


@pytest.mark.parametrize(("k", "kept"), [(1, 0b01111), (2, 0b01101), (9, 0)])
def test_top_k_drop_removes_the_highest_signed_values(k, kept):
    assert score("top_k_drop", [3, -9, 0.5, 2, 0.1], k=k) == TABLE[31] - TABLE[kept]


def test_top_source_is_undefined_without_labels():
    assert np.isnan(score("top_source", [1, 2, 3, 4, 5]))
