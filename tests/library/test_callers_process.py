"""What a call costs its caller: calls of a paid function, and the state of the process."""

import logging
import random
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge

import bones
from bones.support.row_cache import RowCache
from tests.helpers.common import perceptron, rng
from tests.library.by_definition import assert_right, brute_force

ROWS = rng().normal(size=(12, 6))
X, BACKGROUND = ROWS[:2], ROWS[2:6]


def smooth(rows):
    return np.tanh(np.asarray(rows, float) @ np.linspace(-1, 2, np.shape(rows)[1]))


class Paid:
    def __init__(self):
        self.rows = Counter()

    def __call__(self, rows):
        self.rows.update(map(tuple, np.asarray(rows).tolist()))
        return smooth(rows)


@pytest.mark.parametrize("reference", ["none", "exact", "sampled"])
def test_a_game_is_asked_twice_for_its_ends_and_once_for_any_other_coalition(reference):
    games = [Paid(), Paid()]
    explainers = ["kernelshap"] if reference == "none" else ["kernelshap", "permutation", "exact", "odd_gp"]
    found = bones.compare_games(games, 7, explainers, budget=20, reference=reference)
    for game in games:
        assert {row for row, count in game.rows.items() if count > 1} == {(False,) * 7, (True,) * 7}
        assert game.rows.total() == (20 if reference == "none" else 2**7) + 2
    assert found.scores.loc["kernelshap", "inference_model_rows"] == 20
    assert reference == "none" or found.scores.loc["exact", "inference_model_rows"] == 2**7


@pytest.mark.parametrize("as_frame", [False, True])
def test_a_model_is_asked_again_only_for_the_rows_that_it_is_checked_on(as_frame):
    x, background = (pd.DataFrame(rows) if as_frame else rows for rows in (X, BACKGROUND))
    expected, given_rows = brute_force(smooth, X, BACKGROUND), set(map(tuple, ROWS[:6].tolist()))
    for call in (
        lambda model: bones.explain(model, x, background),
        lambda model: bones.compare(model, x, background, ["exact", "monte_carlo", "rowwise"]).reference,
    ):
        assert_right(call(model := Paid()), expected)
        assert {row for row, count in model.rows.items() if count > 1} <= given_rows
        assert model.rows.total() <= 2 * 4 * (2**6 - 2) + 6 * (2 + as_frame) + 1


def test_a_method_is_timed_alike_whether_it_pays_or_finds_the_cache_full(monkeypatch):
    """The clock is simulated: a call takes 0.2 s, and a coalition a millisecond."""
    now = [0.0]
    monkeypatch.setattr(time, "perf_counter", lambda: now[0])

    def game(keep):
        now[0] += 0.2 + len(keep) / 1000
        return smooth(keep)

    for reference in ("none", "exact"):
        found = bones.compare_games(game, 10, ["kernelshap", "exact"], budget=200, reference=reference)
        seconds = found.scores["inference_seconds"]
        assert seconds[["kernelshap", "exact"]].tolist() == pytest.approx([0.6, 1.224], rel=0.02)


@given(
    st.lists(st.lists(st.integers(0, 30), min_size=1, max_size=20), max_size=8),
    st.sampled_from([1, 40]),
    st.booleans(),
)
def test_the_cache_changes_no_output_even_when_it_is_full(batches, width, is_small):
    cache, table = RowCache(2000 if is_small else 1e9), rng().normal(size=(31, width))
    table[0, 0], table[1, 0], table[2, 0] = np.nan, 0.0, -0.0

    def function(rows):
        return np.c_[np.signbit(rows[:, 0]), rows[:, -1]]

    for batch in batches:
        np.testing.assert_array_equal(cache.outputs(function, table[batch]), function(table[batch]))


def state_of_the_process():
    generators = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    level = logging.getLogger("pytorch_lightning").level
    return list(warnings.filters), generators, torch.get_num_threads(), np.linalg.solve, level


def test_calls_from_several_threads_give_their_own_values_and_leave_the_process_alone():
    table = pd.DataFrame(ROWS).add_prefix("c")
    ridge, network = Ridge().fit(table, smooth(ROWS)), perceptron(6, 8, 1)
    calls = [
        lambda: bones.explain(lambda rows: rows[:, 0] * rows[:, 1], table[:2], table[2:]),
        lambda: bones.explain(ridge, table[:2], table[2:], "shap", budget=20),
        lambda: bones.explain(network, X, ROWS, "fastshap", settings={"steps": 3, "width": 4}),
        lambda: bones.compare_games(smooth, 6, ["permutation"]).explanations["permutation"],
    ]
    alone = [call().values for call in calls]
    logging.getLogger("pytorch_lightning").setLevel(logging.INFO)
    before = state_of_the_process()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda call: call().values, calls * 4))
    assert state_of_the_process() == before
    assert all(found.equals(expected) for found, expected in zip(together, alone * 4, strict=True))


@pytest.mark.parametrize("players", [100_000, 10**12, map(str, range(10**12))])
def test_too_many_players_are_refused(players):
    with pytest.raises(bones.BonesError, match="more than 10,000, which is the limit"):
        bones.compare_games(pytest.fail, players, ["kernelshap"])


@pytest.mark.parametrize("budget", [10**9, "100000000d", f"{10**12}rows"])
@pytest.mark.parametrize("explainer", ["auto", "kernelshap", "permutation", "rowwise", "odd_gp", "shap"])
def test_too_large_a_budget_is_refused(explainer, budget):
    wide = rng().normal(size=(4, 40))
    with pytest.raises(bones.BonesError, match=f"budget={budget} is too large .* The limit is"):
        bones.explain(smooth, wide[:1], wide[1:], explainer, budget=budget)


def test_a_game_whose_values_depend_on_the_other_coalitions_of_a_call_is_refused():
    with pytest.raises(bones.BonesError, match="depending on the other coalitions"):
        bones.compare_games(lambda keep: keep.sum(1).cumsum(), 4, ["exact"])
