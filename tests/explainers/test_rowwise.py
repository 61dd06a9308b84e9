"""The row-wise estimator: its designs against brute force, and its estimates and error bars."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import bones
from bones.experiment.run import run_experiment
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.explainers.traditional.rowwise import RowWise
from bones.explainers.traditional.rowwise.allocation import every_pair, fewest_pairs, share_pairs
from bones.explainers.traditional.rowwise.design import Designs
from bones.metrics.coverage import Coverage
from bones.metrics.distances import L1
from tests.helpers.common import (
    TableGame,
    configured_problem,
    explain,
    make_task,
    marginal_shapley,
    normal,
    perceptron,
    rng,
    table_shapley,
)


def smooth(rows):
    return np.tanh(rows @ np.linspace(0.1, 0.6, rows.shape[1])) + rows[:, 0] * rows[:, 1] * rows[:, -1] / 4


@pytest.mark.parametrize(("players", "pairs"), [(2, 2), (4, 6), (4, 8), (5, 7), (6, 8), (6, 20), (7, 9)])
def test_a_designs_mean_over_all_seatings_is_the_shapley_value(players, pairs):
    table, design = normal(2**players), Designs().get(players, pairs)
    seats = np.array(list(itertools.permutations(range(players))))
    bits = design.members.T[seats].transpose(0, 2, 1) @ 2 ** np.arange(players)
    values, _ = design.estimate((table[bits] - table[2**players - 1 - bits]).numpy() / 2)
    mean = np.take_along_axis(values, seats, 1).mean(0)
    assert mean == pytest.approx(table_shapley(table).numpy(), abs=1e-6)


@pytest.mark.parametrize("players", [3, 8, 9, 23, 64, 257])
def test_the_shortest_design_is_exact_on_an_additive_game_and_knows_it(players):
    design, effects = Designs().get(players, int(fewest_pairs(np.array(players)))), normal(1, players).numpy()
    values, variances = design.estimate(effects @ (design.members.T - 0.5))
    assert values == pytest.approx(effects, abs=1e-6) and variances.max() < 1e-12
    assert len(np.unique(design.members ^ design.members[:, :1], axis=0)) == len(design.members)


@given(st.lists(st.integers(2, 70), min_size=1, max_size=30), st.integers(0, 5000), st.integers(0, 99))
def test_every_row_gets_between_its_fewest_and_all_pairs_within_the_budget(players, spare, seed):
    players = np.array(players)
    pairs = int((fewest_pairs(players) - 1).sum()) + spare
    lengths = share_pairs(players, rng(seed).uniform(0.1, 9, len(players)), 0 * players, pairs)
    assert (fewest_pairs(players) <= lengths).all() and (lengths <= every_pair(players)).all()
    assert (lengths - 1).sum() <= pairs


@given(st.integers(1, 7), st.integers(1, 12), st.integers(0, 300), st.integers(0, 99), st.booleans())
def test_any_budget_gives_values_that_add_up_and_spare_null_players(players, count, spare, seed, stops):
    x, background = rng(seed).integers(3, size=(2, players)), rng(seed + 1).integers(3, size=(count, players))
    x, background = np.c_[x, [7, 7]], np.c_[background, np.full(count, 7)]
    budget, settings = f"{2 * players + 2 + spare}rows", {"tolerance": 0.01 if stops else None}
    found = bones.explain(smooth, x, background, "rowwise", budget=budget, settings=settings, seed=seed)
    assert found.values.sum(axis=1).to_numpy() == pytest.approx(found.full - found.empty, abs=1e-9)
    assert found.values.iloc[:, -1].abs().max() < 1e-9


def test_enough_rows_make_it_exact_and_it_spends_no_more_than_exact_does():
    x, background = (torch.from_numpy(rng(seed).integers(2, size=(9, 6))).double() for seed in (0, 1))
    x[0, 0] = background[:3, 0] = torch.nan
    model = lambda rows: smooth(np.nan_to_num(rows, nan=-1))  # noqa: E731
    found = bones.compare(model, x, background.repeat(3, 1), ["rowwise", "exact"], budget=24)
    truth = marginal_shapley(lambda rows: torch.from_numpy(model(rows.numpy()))[:, None], x, background)
    assert found.explanations["rowwise"].values.to_numpy() == pytest.approx(truth[..., 0].numpy())
    assert not found.explanations["rowwise"].standard_errors.to_numpy().any()
    assert found.scores["inference_model_rows"].idxmin() == "rowwise"


@pytest.mark.parametrize(("budget", "is_unbiased"), [(3, False), (8, False), (24, True), (100, True)])
def test_its_error_bars_hold_with_some_rows_or_all(budget, is_unbiased):
    x, background = normal(1, 8), normal(40, 8, seed=1)
    task = make_task(perceptron(8, 16, 16, 2), background, budget)
    truth, found = (
        marginal_shapley(task.blackbox, x, background)[..., 0],
        explain(RowWise(), task, x[[0] * 300]),
    )
    errors = found.values - truth
    assert 0.92 < (errors.abs() < 1.96 * found.standard_errors).double().mean() < 0.999
    assert errors.mean(0).abs().max() < (0.2 if is_unbiased else 0.4) * errors.std(0).max()


def test_a_game_of_one_component_is_one_row():
    game = TableGame(normal(1, 256, 1))
    truth = table_shapley(game.tables[0]).T
    found = explain(RowWise(), game.task(64), game.instances[[0] * 400])
    errors = found.values - truth
    assert errors.mean(0).abs().max() < 0.2 * errors.std() and found.background_errors is None
    assert_close(explain(RowWise(), game.task(256), game.instances).values, truth)
    assert explain(RowWise(), game.task(16), game.instances).standard_errors is None


def test_groups_are_players():
    x, background, groups = normal(4, 12), normal(20, 12, seed=1), {"a": [0, 5, 7], "b": [1, 11]}
    found = bones.compare(smooth, x, background, ["rowwise", "kernelshap"], budget=64, groups=groups)
    assert found.explanations["rowwise"].values.shape == (4, 9)
    assert found.scores.loc["rowwise", "l1"] < 0.5 * found.scores.loc["kernelshap", "l1"]


def test_three_hundred_players_against_a_closed_form():
    """A product of two cells gives each its change times the other's mean of both ends."""
    x, background = normal(1, 300).numpy(), normal(5, 300, seed=1).numpy()
    truth = ((x - background) * (x + background)[:, ::-1]).mean(0)
    found = bones.explain(lambda rows: (rows * rows[:, ::-1]).sum(1), x, background, "rowwise", budget="3d")
    assert found.values.to_numpy()[0] == pytest.approx(truth, abs=1e-5)


def test_a_tolerance_stops_early_or_says_that_it_could_not(capsys):
    x, background = normal(30, 10), normal(30, 10, seed=1)
    settings = {"rowwise": {"tolerance": 0.02}}
    found = bones.compare(smooth, x, background, settings, budget=[24, 900])
    tight, roomy = (found.explanations["rowwise", budget] for budget in (24, 900))
    relative = (roomy.values - found.reference.values).abs().sum(axis=1) / found.reference.values.abs().sum(
        axis=1
    )
    assert not roomy.at_cap.any() and (relative < 0.02).mean() >= 0.9 and relative.mean() > 0.004
    assert found.scores.loc[("rowwise", 900), "inference_model_rows"] < 0.3 * 900 * 30
    assert found.scores.loc[("rowwise", 24), "instances_at_cap"] == tight.at_cap.sum() > 15
    assert f"{tight.at_cap.sum()} of 30 instance(s) did not show the tolerance" in capsys.readouterr().err


def test_a_tolerance_does_not_stop_before_it_has_met_rare_rows():
    x, background = normal(40, 4).numpy(), normal(2000, 4, seed=1).numpy()
    terms = lambda rows: np.c_[rows[:, 0], 100 * (rows[:, 1] > 2.4), 0 * rows[:, 2:]]  # noqa: E731
    truth, settings = terms(x) - terms(background).mean(0), {"tolerance": 0.02}
    found = bones.explain(lambda rows: terms(rows).sum(1), x, background, "rowwise", settings=settings)
    relative = np.abs(found.values - truth).sum(axis=1) / np.abs(truth).sum(1)
    assert (relative < 0.02).mean() >= 0.9 and relative.max() < 0.04 and not found.at_cap.any()
    few = bones.explain(lambda rows: terms(rows).sum(1), x, background, "rowwise", budget="500rows")
    assert (np.abs(few.values - truth) <= 3 * few.standard_errors + 1e-9).all(axis=None)


def test_a_tolerance_tells_apart_rare_rows_with_one_output():
    x, background = np.zeros((30, 4)), normal(1000, 4, seed=1).numpy()
    settings, truth = {"tolerance": 0.02}, -(background > 2.5).mean(0)
    found = bones.explain(lambda rows: 1.0 * (rows > 2.5).sum(1), x, background, "rowwise", settings=settings)
    assert (np.abs(found.values - truth).sum(axis=1) < 0.02 * np.abs(truth).sum()).mean() >= 0.9


def test_a_tolerance_does_not_stop_before_it_has_met_a_rare_interaction():
    games = [lambda kept: kept.sum(1) + 40.0 * (kept[:, :4].all(1) & ~kept[:, 4:7].any(1))] * 20
    found = bones.compare_games(games, 12, {"rowwise": {"tolerance": 0.02}}, budget=2000)
    own, truth = found.explanations["rowwise"], found.reference.values
    is_within = (own.values - truth).abs().sum(axis=1) < 0.02 * truth.abs().sum(axis=1)
    assert (is_within | own.at_cap).mean() >= 0.9


def rare_game(present, absent, bend):
    """A prize for `present` ones without `absent` others, beside a smooth part; and its Shapley values."""
    odds, rest = math.comb(present + absent, present), present + absent
    values = np.r_[np.full(present, 1 / present), np.full(absent, -1 / absent), np.zeros(30 - rest)] + 0.1
    values[rest : rest + 6] += bend * (np.tanh(4) + np.tanh(2)) / 6

    def model(rows):
        is_won = rows[:, :present].prod(1) * (1 - rows[:, present:rest]).prod(1)
        return rows[:, :-1].sum(1) / 10 + odds * is_won + bend * np.tanh(rows[:, rest : rest + 6].sum(1) - 2)

    return model, np.r_[values[:-1], 0]


@pytest.mark.parametrize(
    ("present", "absent", "bend", "rows"), [(6, 6, 0, 1), (5, 7, 0.3, 1), (6, 5, 0.3, 12), (10, 10, 0, 3)]
)
def test_a_rare_interaction_is_never_missed_in_silence(present, absent, bend, rows):
    (model, truth), background = rare_game(present, absent, bend), np.zeros((rows, 30))
    background[:, -1] = np.arange(rows) + 2
    options = {"tolerance": 0.02, "budget": "200000rows", "returns": "values"}
    found = bones.explain(model, np.ones((6, 30)), background, "rowwise", **options)
    is_off = np.abs(found.array - truth).sum(1) > 0.04 * np.abs(truth).sum()
    assert is_off.any() and found.at_cap[is_off].all() and (found.standard_errors > 1e-6).all(axis=None)


def rows_and_caps(model, players, budget):
    x, background = normal(2, players).numpy(), normal(3, players, seed=1).numpy()
    found = bones.compare(model, x, background, [RowWise(0.05)], budget=f"{budget}rows", reference="none")
    return found.scores[["inference_model_rows", "instances_at_cap"]].iloc[0].tolist()


@pytest.mark.parametrize("model", [lambda rows: rows.sum(1), lambda rows: 0 * rows[:, 0] + 0.1])
def test_a_game_that_looks_additive_or_constant_plays_to_the_cap(model):
    assert rows_and_caps(model, 24, 300_000) == [pytest.approx(300_000, rel=0.1), 2]


def test_a_wide_additive_game_has_a_lower_cap():
    assert rows_and_caps(lambda rows: rows.sum(1), 260, 10**7) == [pytest.approx(2**17, rel=0.1), 2]


def test_a_small_error_counts_only_after_enough_pairs():
    assert rows_and_caps(smooth, 24, 10**6) == [pytest.approx(2**17, rel=0.1), 0]
    assert rows_and_caps(smooth, 24, 100_000)[1] == 2


def test_a_small_additive_game_is_enumerated_and_so_shown_to_be_exact():
    x, background = normal(2, 9).numpy(), normal(40, 9, seed=1).numpy()
    found = bones.explain(lambda rows: rows.sum(1), x, background, "rowwise", tolerance=0.02, budget=2000)
    assert not found.at_cap.any() and not found.standard_errors.to_numpy().any()


def test_only_runs_with_a_tolerance_are_of_a_new_version():
    assert (RowWise().method_version, RowWise(0.02).method_version) == (1, 2)


@pytest.mark.parametrize("tolerance", [0, -1, "2%", float("nan")])
def test_a_bad_tolerance_is_refused(tolerance):
    with pytest.raises(bones.BonesError, match=r"explainer\.tolerance must be a number above 0"):
        RowWise(tolerance=tolerance)


def test_background_errors_are_the_spread_of_the_rows_own_values():
    x, background = (
        pd.DataFrame(normal(3, 9).numpy(), list("abc")),
        pd.DataFrame(normal(25, 9, seed=1).numpy()),
    )
    model = lambda rows: smooth(rows.to_numpy())  # noqa: E731
    own = [bones.explain(model, x, background[row : row + 1], "exact").values for row in range(25)]
    expected = np.std(own, axis=0, ddof=1) / 5
    assert bones.explain(model, x, background, "kernelshap").background_errors is None
    for found in (
        bones.explain(model, x, background, "rowwise"),
        bones.explain(model, x, background, "kernelshap", background_errors=True),
    ):
        widening = found.background_errors.to_numpy() / expected
        assert 0.99 < widening.min() < 1.2 and np.median(widening) < 1.6
        for errors in (found.standard_errors, found.background_errors):
            assert errors.index.equals(x.index) and errors.columns.equals(found.values.columns)


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize(("dataset", "share"), [("wbc", 0.1), ("census", 0.1), ("magic", 0.3)])
def test_it_errs_far_less_than_kernelshap_on_the_papers_tables(dataset, share):
    problem, metrics = configured_problem(f"dataset={dataset}"), {"l1": L1(), "coverage": Coverage()}
    ours, theirs = (
        run_experiment(problem, each, metrics, 128, 0).metrics for each in (RowWise(), KernelSHAP())
    )
    assert ours["l1"] < share * theirs["l1"] and ours["coverage"] > 0.92 and 0.92 < theirs["coverage"] < 0.99
