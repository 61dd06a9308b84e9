import math

import numpy as np
import pytest
import torch

from bones.games.coalitions import (
    draw_pairs,
    shapley_kernel_coalitions,
    shapley_kernel_share,
    with_complements,
)
from bones.support.runtime import CPU
from tests.helpers.common import rng


def draw(instances, players, pairs):
    return draw_pairs(rng().spawn(instances), players, pairs, shapley_kernel_share, CPU)


def test_independent_coalitions_follow_the_kernel():
    keep = shapley_kernel_coalitions(rng().random((200_000, 6)))
    frequencies = (keep * 2 ** torch.arange(5)).sum(1).bincount(minlength=32) / len(keep)
    sizes = [number.bit_count() for number in range(32)]
    kernel = np.array([1 / (math.comb(5, s) * s * (5 - s)) if 0 < s < 5 else 0 for s in sizes])
    np.testing.assert_allclose(frequencies, kernel / kernel.sum(), rtol=0.06)


@pytest.mark.parametrize("players", [2, 3, 6, 7, 12, 23, 70, 196])
@pytest.mark.parametrize("pairs", [1, 5, 31, 400])
def test_pairs_are_distinct_and_use_the_budget(players, pairs):
    for keep in with_complements(draw(3, players, pairs).keep):
        assert len(keep.unique(dim=0)) == len(keep) == min(2 * pairs, 2**players - 2)
        assert keep.any(1).all()


@pytest.mark.parametrize(("players", "pairs"), [(6, 2), (6, 9), (5, 7), (6, 31)])
def test_each_coalitions_expected_weight_is_the_kernels(players, pairs):
    drawn = draw(12_000, players, pairs)
    numbers = (with_complements(drawn.keep) * 2 ** torch.arange(players)).sum(2)
    means = (
        numbers.flatten().bincount(drawn.weight.repeat(1, 2).flatten(), minlength=2**players)[1:-1] / 12_000
    )
    sizes = [number.bit_count() for number in range(1, 2**players - 1)]
    np.testing.assert_allclose(
        means, [1 / (math.comb(players, s) * s * (players - s)) for s in sizes], rtol=0.16
    )


def test_wide_games_favour_no_player():
    keep = draw(100, 150, 300).keep.flatten(0, 1).double()
    np.testing.assert_allclose(keep.mean(0), keep.mean(), rtol=0.07)
