import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bones.report.statistics.decision import DeploymentLimits, break_even, recommendation
from bones.report.statistics.overall import mean_p, nmse_by_dataset
from bones.report.statistics.scores import skipped_and_failed
from bones.report.statistics.significance import interval
from bones.report.tables.leaderboard import accuracy_table
from bones.report.tables.overview import nmse_table, overall_table
from tests.helpers.common import rng
from tests.report.made_up import Runs

SPREAD = rng().exponential(size=200)


def test_an_interval_over_instances_is_scipys():
    row = Runs().add("a", SPREAD).results().methods.loc["a"]
    expected = stats.bootstrap([SPREAD], np.mean, method="percentile", random_state=rng()).confidence_interval
    assert (row["l1_low"], row["l1_high"]) == pytest.approx(tuple(expected), abs=0.01)


def test_seeds_that_disagree_widen_it():
    runs = Runs()
    for seed in range(40):
        runs.add("a", np.full(50, SPREAD[seed]), seed, inference_seconds=SPREAD[seed])
    results = runs.results()
    row, times, width = (
        results.methods.loc["a"],
        results.times["cpu"].loc["a"],
        3.92 * SPREAD[:40].std() / 40**0.5,
    )
    assert row["l1_high"] - row["l1_low"] == pytest.approx(width, rel=0.1)
    assert times["inference_seconds_high"] - times["inference_seconds_low"] == pytest.approx(width, rel=0.1)


def test_pairing_tells_apart_what_overlapping_intervals_would_not():
    methods = Runs().add("c", SPREAD[::-1] + 0.005).add("a", SPREAD).add("b", SPREAD + 0.01).results().methods
    assert methods.loc["a", "l1_high"] > methods.loc["b", "l1_low"]
    assert methods["tied_with"].to_dict() == {"a": "#2", "c": "#1, #3", "b": "#2"}
    assert methods["rank"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("seeds", "instances", "seed_effect"), [(1, 3, 0), (1, 10, 0), (2, 100, 0.3), (3, 30, 0.3)]
)
def test_an_interval_holds_the_true_mean_with_few_instances_or_seeds(seeds, instances, seed_effect):
    random, inside = rng(), []
    for _ in range(1000):
        effects = random.lognormal(-(seed_effect**2) / 2, seed_effect, (seeds, 1))
        low, high = interval(
            random.exponential(size=(seeds, instances)) * effects, True, seeds_may_matter=seed_effect > 0
        )
        inside.append(low <= 1 <= high)
    assert np.mean(inside) >= 0.92


def test_imports_that_give_one_name_to_different_code_are_both_kept():
    runs = Runs()
    for store, version, error in (("aaaa", "source-x", 1), ("bbbb", "source-y", 2), ("cccc", "source-y", 4)):
        runs.add("mine budget=8", [error] * 2, seed=error, imported_from=store, method_version=version)
    assert runs.results().methods["l1"].to_dict() == {
        "mine (imported from aaaa) budget=8": 1,
        "mine (imported from bbbb) budget=8": 3,
    }


def test_lost_arrays_leave_the_mean_and_claim_nothing_more():
    runs = Runs().add("a", SPREAD).add("b", SPREAD + 5)
    del runs.arrays["run1"]
    results = runs.results()
    assert "stored arrays: b." in results.notes[0] and results.methods["tied_with"].tolist() == [
        "#2",
        "#1",
    ]
    assert results.methods.loc["b", ["l1", "l1_low"]].isna().tolist() == [False, True]


def test_times_from_two_set_ups_are_never_averaged():
    runs = Runs().add("a", SPREAD, inference_seconds=1).add("b", SPREAD, inference_seconds=2)
    times = runs.add("a", SPREAD, seed=1, inference_seconds=100, timed_on="gpu").results().times
    assert {name: each["inference_seconds"].to_dict() for name, each in times.items()} == {
        "cpu": {"a": 1, "b": 2},
        "gpu": {"a": 100},
    }
    assert list(times) == ["cpu", "gpu"]


def test_mean_p_is_among_the_shared_methods_and_blind_to_units():
    runs = Runs()
    for problem, errors in {
        "p": {"a": 1, "b": 2, "c": 5, "only here": 99},
        "q": {"a": 3000, "b": 1000, "c": 2000},
    }.items():
        for method, error in errors.items():
            runs.add(method, [error] * 2, problem=problem)
    table = mean_p([runs.results("p"), runs.results("q")])
    assert table["p_l1"].to_dict() == {"b": 0.875, "a": 0.5, "c": 0.25}
    assert table["p_l1_low"].equals(table["p_l1"])


def test_only_what_has_not_been_made_good_is_listed_as_absent():
    runs = Runs().add("a", 1, status="FAILED", error="boom").add("a", 1).add("b", 1, skipped="too deep")
    runs.add("c", 1, status="KILLED", error="Interrupted.").add("d", 1, status="RUNNING")
    assert skipped_and_failed(runs.table()).iloc[:, :3].to_numpy().tolist() == [
        ["b", "skipped", "too deep"],
        ["c", "killed", "Interrupted."],
        ["d", "not finished", ""],
    ]


def sweep():
    """The sampler's error is 1 / sqrt(budget), and a coalition costs 100 rows and a millisecond."""
    runs = Runs()
    for budget in (25, 400, 1600):
        costs = {"inference_seconds": budget / 1000, "inference_model_rows": 100.0 * budget}
        runs.add(f"sampler budget={budget}", [budget**-0.5] * 2, **costs)
    return runs


def neural(runs, name, error, seconds=0.01):
    costs = {
        "train_seconds": 45.04,
        "train_model_rows": 1e6,
        "inference_seconds": seconds,
        "inference_model_rows": 1.0,
    }
    return runs.add(name, [error] * 2, family="neural", **costs)


def test_break_even_matches_a_calculation_by_hand():
    runs = neural(neural(neural(neural(sweep(), "net", 0.1), "slow", 0.1, 0.2), "sharp", 0.001), "blunt", 0.5)
    table = break_even(runs.results().timed_methods("cpu"))
    assert table.loc["net", "seconds_rival"] == "sampler near budget=100"
    assert table.loc["net", ["seconds_break_even", "model_rows_break_even"]].tolist() == [501, 101]
    assert table.loc["slow", "seconds_break_even"] == np.inf
    assert (
        "all are less accurate" in table.loc["sharp", "note"]
        and "all are more accurate" in table.loc["blunt", "note"]
    )


def test_exact_values_are_the_rival_where_they_are_cheaper():
    runs = neural(sweep(), "net", 0.1).add("exact", [0, 0], inference_seconds=0.02, inference_model_rows=1e6)
    row = break_even(runs.results().timed_methods("cpu")).loc["net"]
    assert (row["seconds_rival"], row["model_rows_rival"]) == ("exact", "sampler near budget=100")


@pytest.mark.parametrize(
    ("limits", "answer"),
    [
        (DeploymentLimits(10, max_error=0.11), "the cheapest is sampler budget=400, at 4.00 s"),
        (DeploymentLimits(1000, max_error=0.11), "the cheapest is net, at 55.0 s"),
        (DeploymentLimits(10, max_latency=0.03), "the cheapest is sampler budget=25,"),
        (DeploymentLimits(10, max_error=0.06, max_latency=0.03), "no measured method meets that"),
    ],
)
def test_the_cheapest_method_within_the_limits(limits, answer):
    runs = neural(sweep(), "net", 0.1).add("random", [0.01] * 2, family="control", inference_seconds=0)
    assert answer in recommendation(runs.results().timed_methods("cpu"), limits)


def test_mean_p_never_joins_two_versions_of_a_method():
    runs = Runs()
    for problem, edited in (("p", "source-x"), ("q", "source-y")):
        runs.add("a", [1, 1], problem=problem).add("b", [2, 2], problem=problem)
        runs.add("mine", [3, 3], problem=problem, method_version=edited)
    problems = [runs.results("p"), runs.results("q")]
    assert list((table := mean_p(problems)).index) == ["a", "b"]
    assert "different versions of their code: mine" in overall_table(table, problems).notes[-1]


def test_medians_stand_beside_means_even_for_runs_that_logged_none():
    results = Runs().add("wild", [0.1, 0.2, 78_000]).add("wild", [0.3, 0.4, 0.5], seed=1).results()
    assert results.methods.loc["wild", "l1_median"] == pytest.approx(0.3)
    table = accuracy_table(results)
    assert table.headings[2:4] == ["l1", "l1 median"] and table.rows[0][3].text == "0.300"


def test_nmse_is_averaged_over_problem_seeds_and_over_nothing_else():
    def problem(identity, seed, settings, scores):
        words = f"toy: gbt, problem_seed={seed}"
        run = {"start_time": 0, "problem": words, "data": "toy", "problem_id": identity}
        traits = {"series": "", "family": "traditional", "estimand": "game", "method_version": "1"}
        methods = pd.DataFrame({"nmse": scores}).assign(**traits, method_budget=None)
        return pd.DataFrame([run | {"problem_settings": settings}]), methods

    found = nmse_by_dataset(
        [
            problem("aaaa", 0, "100 trees", {"both": 1.0, "one seed": 5.0}),
            problem("bbbb", 1, "100 trees", {"both": 3.0}),
            problem("cccc", 2, "5 trees", {"both": 40.0}),
            problem("dddd", 2, "5 trees", {"both": 70.0}),
        ]
    )
    expected = [["toy aaaa", "both", 2], ["toy cccc", "both", 40], ["toy dddd", "both", 70]]
    assert found[["dataset", "method", "nmse"]].to_numpy().tolist() == expected
    assert [cell.text for cell in nmse_table(found).rows[0]] == ["both", "2.00", "40.0", "70.0"]
