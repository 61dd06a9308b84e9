import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from bones.metrics.distances import NMSE
from bones.metrics.ranks import PrecisionAtK, Spearman
from tests.helpers.common import normal, rng


def score(metric, values, reference, **options):
    return metric.compare(
        *(torch.tensor(np.array([each], float)) for each in (values, reference)), **options
    ).item()


def test_nmse_is_relative_and_undefined_for_a_reference_of_zeros():
    assert (
        score(NMSE(), [1, 6], [3, 4])
        == pytest.approx(8 / 25)
        == score(NMSE(), [1e-30, 6e-30], [3e-30, 4e-30])
    )
    assert np.isnan(score(NMSE(), [1, 0], [0, 0]))
    assert np.isnan(score(NMSE(), [1e-9, 0], [1e-17, 0], empty=torch.ones(1)))


@pytest.mark.filterwarnings("ignore:An input array is constant")
@given(st.integers(2, 30), st.integers(0, 1000))
def test_spearman_is_scipys_with_rounding_as_ties(players, seed):
    values, reference = rng(seed).integers(-3, 4, (2, players))
    reference[0], noise = 9, 1e-12 * normal(2, players).numpy()
    expected = spearmanr(values, reference).statistic
    assert score(Spearman(), values + noise[0], reference + noise[1]) == pytest.approx(expected, nan_ok=True)


@given(st.integers(1, 30), st.integers(1, 8), st.integers(0, 1000))
def test_precision_is_the_overlap_of_the_largest_absolute_values(players, k, seed):
    sides = [rng(seed + side).permutation(players) * rng(seed).choice([-1, 1], players) for side in (0, 1)]
    found, wanted = (set(np.argsort(-abs(side))[:k]) for side in sides)
    assert score(PrecisionAtK(k), *sides) == pytest.approx(len(found & wanted) / min(k, players))


@pytest.mark.parametrize("players", [2000, 10_000])
def test_many_close_values_do_not_chain_into_one_tie(players):
    reference, noise = 1 + 0.1 * normal(players).numpy(), 0.05 * normal(players, seed=1).numpy()
    expected = spearmanr(reference + noise, reference).statistic
    assert score(Spearman(), reference + noise, reference) == pytest.approx(expected, abs=0.002)
    found, wanted = (set(np.argsort(-side)[:500]) for side in (reference + noise, reference))
    overlap = len(found & wanted) / 500
    assert score(PrecisionAtK(500), reference + noise, reference) == pytest.approx(overlap, abs=0.04)


def test_ties_neither_punish_an_exact_method_nor_reward_a_position():
    assert score(PrecisionAtK(3), [5, 1e-12, 0, -2e-12, 0], [5, 0, 1e-12, 0, 3e-12]) == 1
    for reference in itertools.permutations([4, 3, 2, 1]):
        assert score(PrecisionAtK(2), [1, 1, 1, 1], reference) == 0.5
    assert score(PrecisionAtK(2), [0, 9, 8, 1], [5, 1, 1, 0]) == 0.5
