from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from bones import Estimate
from bones.games.game import Game
from bones.metrics.curves import ExclusionAUC, InclusionAUC, fractions
from tests.helpers.common import configured_problem


class Additive(Game):
    """Class 1 is worth the sum of the kept entries of x."""

    def _evaluate(self, x, keep):
        worth = (x[:, None] * keep).sum(2)
        return torch.stack([1 - worth, worth], dim=2)


def problem(x, seed=0):
    game = Additive(x.shape[1], 2)
    return SimpleNamespace(game=game, curve_game=game, x=x, target=torch.ones(len(x)).long(), seed=seed)


WORTH = torch.tensor([[0.2, 0.4, 0.1, 0.3]], dtype=torch.float64)


def test_areas_worked_out_on_paper():
    assert InclusionAUC().curve(WORTH, problem(WORTH))[0].tolist() == pytest.approx([0, 0.4, 0.7, 0.9, 1])
    assert InclusionAUC().score(Estimate(WORTH), problem(WORTH)).item() == pytest.approx(
        (0.4 + 0.7 + 0.9 + 0.5) / 4
    )
    assert ExclusionAUC().score(Estimate(WORTH), problem(WORTH)).item() == pytest.approx(
        (0.5 + 0.6 + 0.3 + 0.1) / 4
    )
    assert InclusionAUC().score(Estimate(-WORTH), problem(WORTH)).item() == pytest.approx(
        (0.1 + 0.3 + 0.6 + 0.5) / 4
    )


def test_ties_fall_the_same_way_for_everyone_and_favour_no_place():
    x = WORTH.repeat(2000, 1)
    areas = InclusionAUC().score(Estimate(torch.zeros_like(x)), problem(x))
    assert torch.equal(areas, InclusionAUC().score(Estimate(torch.full_like(x, 7)), problem(x)))
    assert_close(
        areas + ExclusionAUC().score(Estimate(torch.zeros_like(x)), problem(x)), torch.ones_like(areas)
    )
    assert areas.mean().item() == pytest.approx(0.5, abs=0.005)


def test_many_players_are_measured_at_fewer_points_with_little_loss():
    x = torch.zeros(1, 256, dtype=torch.float64)
    x[0, 7] = 1
    assert len(fractions(256)) == 33 and fractions(256)[[0, -1]].tolist() == [0, 1]
    assert InclusionAUC().score(Estimate(x), problem(x)).item() == pytest.approx(1 - 0.5 / 256)


def test_on_a_table_the_curve_is_of_probabilities_even_when_logits_are_explained():
    logits, probabilities = (
        configured_problem(f"game.output={each}", "instances=5") for each in ("logit", "probability")
    )
    curve = ExclusionAUC().curve(probabilities.reference, logits)
    assert_close(curve, ExclusionAUC().curve(probabilities.reference, probabilities))
    assert_close(
        curve[:, [0, -1]], torch.stack([probabilities.full, probabilities.empty], 1), atol=1e-6, rtol=0
    )
