import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

import bones
from bones.metrics.distances import L1, L2, Kendall
from tests.helpers.common import normal

VALUES = torch.tensor([[1.0, -2.0, 3.0], [1.0, 1.0, 2.0], [5.0, 5.0, 5.0]]).double()
REFERENCE = torch.tensor([[0.0, 1.0, 5.0], [1.0, 2.0, 3.0], [1.0, 2.0, 3.0]]).double()


def test_l1_is_the_sum_of_absolute_differences():
    assert L1().compare(VALUES, REFERENCE).tolist() == [1 + 3 + 2, 0 + 1 + 1, 4 + 3 + 2]


def test_l2_takes_no_root():
    assert L2().compare(VALUES, REFERENCE).tolist() == [1 + 9 + 4, 0 + 1 + 1, 16 + 9 + 4]


def test_kendall_is_tau_b_and_undefined_for_a_constant():
    assert Kendall().compare(VALUES, REFERENCE).tolist() == pytest.approx(
        [(2 - 1) / 3, 2 / (2 * 3) ** 0.5, np.nan], nan_ok=True
    )


def test_kendall_matches_scipy_with_ties():
    values, reference = normal(30, 9).round(), normal(30, 9, seed=1).round()
    expected = [kendalltau(*pair).statistic for pair in zip(values, reference, strict=True)]
    np.testing.assert_allclose(Kendall().compare(values, reference), expected, atol=1e-12)


@given(st.integers(0, 2**32), st.integers(-12, 12))
def test_rounding_is_a_tie_for_kendall_in_any_units(seed, exponent):
    """The truth has null players and twins. Against scipy on the values without their noise."""
    clean = torch.cat([normal(4, 5, seed=seed).round(), torch.tensor([[0, 0, 4.0]]).repeat(4, 1)], dim=1)
    wrong = clean.roll(1, 1)
    noisy = [
        10.0**exponent * (each + 1e-7 * normal(4, 8, seed=seed + n))
        for n, each in enumerate((clean, clean, wrong), 1)
    ]
    assert Kendall().compare(noisy[1], noisy[0]).tolist() == pytest.approx([1] * 4)
    expected = [kendalltau(*pair).statistic for pair in zip(wrong, clean, strict=True)]
    assert Kendall().compare(noisy[2], noisy[0]).tolist() == pytest.approx(expected)


def test_a_difference_above_a_millionth_is_still_an_order():
    reference = torch.tensor([[1, 0, 3e-6]], dtype=torch.float64)
    assert Kendall().compare(reference[:, [0, 2, 1]], reference).item() == pytest.approx(1 / 3)


@pytest.mark.parametrize("bias", [0, 150, -1e4])
def test_exact_methods_tie_however_large_a_float32_models_output_is(bias):
    """Each of these samplers is exact on a linear model."""
    model = torch.nn.Linear(8, 1).requires_grad_(False)
    model.weight[0], model.bias[0] = torch.tensor([1, -2, 0.5, 3, 4, 0, 0, 0]), bias
    names = ["exact", "kernelshap", "leverage_shap", "permutation"]
    scores = bones.compare(model, normal(20, 8), normal(10, 8, seed=1), names, budget=256).scores
    assert scores["l1"].max() > 0 and (scores[["p_l1", "p_l2"]] == 1).all(axis=None)
    assert scores["kendall"].tolist() == pytest.approx([1] * 4)


def test_a_large_base_value_hides_no_more_than_float32_does():
    reference, empty = torch.tensor([[1, 0, 3e-4]]).double(), torch.tensor([1000.0]).double()
    assert Kendall().compare(reference[:, [0, 2, 1]], reference, empty).item() == pytest.approx(1 / 3)
