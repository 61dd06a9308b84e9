"""`explain_game`, and how `"auto"` chooses on games whose coalitions may be slow."""

import numpy as np
import pytest

import bones
from tests.helpers.common import rng

WEIGHTS = rng().normal(size=30)


def squared(keep):
    """Each pair's product is split evenly, so the Shapley values are the weights times their sum."""
    return (keep @ WEIGHTS[: keep.shape[1]]) ** 2


@pytest.mark.parametrize(
    ("players", "speed", "method", "phrase"),
    [
        (9, 0.01, "exact", "all 512"),
        (10, 40, "exact", "all 1,024"),
        (16, 40, "odd_gp", "budget=1024, in about 26 s"),
        (16, 0.5, "odd_gp", "budget=256"),
        (16, 2000, "exact", "all 65,536"),
        (30, 2000, "rowwise", "budget=32768"),
    ],
)
def test_auto_fits_its_budget_to_the_games_speed(monkeypatch, players, speed, method, phrase):
    monkeypatch.setattr("bones.library.auto.rows_per_second", lambda *_: speed)
    found = bones.explain_game(squared, players)
    assert found.method == method and phrase in found.reason
    assert found.array[0] == pytest.approx(WEIGHTS[:players] * WEIGHTS[:players].sum(), abs=1e-3)


@pytest.mark.parametrize("budget", [26, 60, 300, 5000])
@pytest.mark.parametrize("index", ["shapley", "banzhaf"])
def test_a_given_budget_is_never_exceeded(budget, index):
    seen = set()
    bones.explain_game(
        lambda keep: seen.update(map(bytes, keep)) or squared(keep), 12, budget=budget, index=index
    )
    assert len(seen) <= budget


@pytest.mark.parametrize("budget", [70, 256, 1024])
def test_the_errors_cover_the_true_values_of_votes(budget, capsys):
    covered = []
    for weights in rng(1).exponential(size=(6, 14)):

        def vote(keep, weights=weights):
            return keep @ weights > 0.6 * weights.sum()

        found, exact = bones.explain_game(vote, 14, budget=budget), bones.explain_game(vote, 14, "exact")
        covered.append((found.values - exact.values).abs() <= 1.96 * found.standard_errors)
    assert np.mean(covered) > 0.9 and capsys.readouterr().err.count("may be off by") == 6


def test_a_random_game_is_refused():
    with pytest.raises(bones.BonesError, match="different values from call to call"):
        bones.explain_game(lambda keep: np.random.default_rng().random(len(keep)), 3)
