import numpy as np
import pytest

from bones.report.output.contents import sections_of
from bones.report.statistics.decision import DeploymentLimits
from bones.report.tables.leaderboard import leaderboard
from tests.report.made_up import Runs

LIMITS = DeploymentLimits(100, max_error=0.1)


def sampled(runs=None, **columns):
    runs = runs or Runs()
    runs.add("sampler budget=16", [0.2] * 2, inference_seconds=0.01, **columns)
    return runs.add("sampler budget=64", [0.05] * 2, inference_seconds=0.04, **columns)


def advice(runs, limits=LIMITS, setup="cpu"):
    (section,) = sections_of(runs.table(), runs.read, limits=limits)
    return " ".join(next(table for table in section.tables if table.title == f"Choice on {setup}").notes)


@pytest.mark.parametrize(
    ("seconds", "limits", "answer"),
    [
        (0.02, LIMITS, "the cheapest is exact, at 2.00 s in all and an L1 of 0."),
        (0.05, LIMITS, "the cheapest is sampler budget=64, at 4.00 s"),
        (0.05, DeploymentLimits(100, max_error=0.001), "the cheapest is exact, at 5.00 s"),
        (0.05, DeploymentLimits(100, 0.001, 0.045), "no measured method meets that"),
        (0.005, DeploymentLimits(100, max_latency=1), "the cheapest is exact, at 0.500 s"),
    ],
)
def test_exact_values_compete_though_they_did_not_run(seconds, limits, answer):
    text = advice(sampled(reference_seconds=seconds), limits)
    assert answer in text and "It is timed by the exact reference" in text


def test_a_run_of_exact_goes_before_the_references_time():
    text = advice(sampled(reference_seconds=0.001).add("exact", [0, 0], inference_seconds=0.03))
    assert "the cheapest is exact, at 3.00 s" in text and "reference" not in text


def test_exact_is_not_charged_with_a_sampled_references_error():
    runs = sampled(reference_l1=0.2).add("exact", [0.2] * 2, inference_seconds=0.03, reference_l1=0.2)
    assert "the cheapest is exact, at 3.00 s in all and an L1 of 0." in advice(runs)
    assert "cannot tell whether sampler budget=16 is accurate enough. Raise reference.budget" in advice(runs)


def test_a_bound_meets_a_limit_only_if_all_of_it_does():
    runs = sampled(reference_l1=0.03)
    assert "sampler budget=64, at 4.00 s in all and an L1 of at most 0.0900." in advice(runs)
    assert "no measured method is known to meet" in advice(runs, DeploymentLimits(100, max_error=0.06))


@pytest.mark.parametrize("columns", [{}, {"reference_kind": "sampled", "reference_seconds": 0.001}])
def test_without_a_time_of_exact_values_the_advice_says_so(columns):
    text = advice(sampled(**columns))
    assert "the cheapest is sampler budget=64" in text and "exact was not measured" in text


def test_a_time_holds_for_its_own_set_up_alone():
    runs = sampled(sampled(), timed_on="gpu", reference_seconds=0.001)
    assert "the cheapest is exact" in advice(runs, setup="gpu") and "exact was not measured" in advice(runs)


def test_training_must_repay_itself_against_exact_values():
    runs = sampled(reference_seconds=0.015625)
    costs = {"train_seconds": 10.0, "inference_seconds": 0.0078125, "inference_model_rows": 1.0}
    runs.add("net", [0.1] * 2, family="neural", **costs)
    (section,) = sections_of(runs.table(), runs.read)
    (row,) = section.csv_files["break_even"].to_dict("records")
    assert (row["seconds_rival"], row["seconds_break_even"]) == ("exact", 1280)
    assert row["model_rows_rival"].startswith("sampler")
    assert "exact" not in set(section.csv_files["leaderboard"]["method"])


def test_the_time_of_exact_values_is_told_though_they_did_not_run():
    runs = sampled(reference_seconds=0.02)
    (section,) = sections_of(runs.table(), runs.read)
    accuracy, cost = section.tables
    assert "Exact values took 20.0 ms per explanation, as the reference." in accuracy.answers
    assert [cell.text for cell in cost.rows[-1][:3]] == ["exact", "0", "20.0"]
    assert set(section.csv_files["leaderboard"]["reference_seconds"]) == {0.02}
    assert "Exact values took 20.0 ms each, as the reference." in leaderboard(runs.table(), runs.read).notes


@pytest.mark.parametrize(
    ("error", "rival_training", "count", "words"),
    [(0.1, 0.0, 1000, "1,000"), (0.1, 5.0, 500, "500"), (0.5, 0.0, 2560, "at least 2,600")],
)
def test_the_sentence_the_table_and_the_plot_have_one_break_even(error, rival_training, count, words):
    runs = Runs()
    for budget, l1, seconds in ((16, 0.2, 2**-7), (64, 0.05, 2**-5 if error < 0.2 else 1)):
        runs.add(f"s budget={budget}", [l1] * 2, inference_seconds=seconds, train_seconds=rival_training)
    own = 2**-6 - 0.01000001 if error < 0.2 else 2**-8
    runs.add("net", [error] * 2, family="neural", train_seconds=10.0, inference_seconds=own)
    (section,) = sections_of(runs.table(), runs.read)
    assert section.csv_files["break_even"]["seconds_break_even"].tolist() == [count]
    assert any(f"{words} explanations" in each for each in section.tables[0].answers)
    assert section.tables[2].rows[0][2].text == words
    (axes,) = next(plot for plot in section.plots() if plot.name == "total_time").figure.axes
    rival, ring = axes.lines[-2:]
    ((volume, seconds),), (volumes, rivals_seconds) = ring.get_xydata(), rival.get_data()
    assert volume == count and seconds == pytest.approx(np.interp(count, volumes, rivals_seconds), rel=1e-3)
    assert axes.figure.legends[0].texts[-1].get_text().replace("\n", " ").endswith(words)


def test_training_is_repaid_only_once_every_rival_is_overtaken():
    runs = Runs().add("quick", [0.1] * 2, inference_seconds=0.5, train_seconds=90.0)
    runs.add("ready", [0.1] * 2, inference_seconds=1.0)
    runs.add("net", [0.1] * 2, family="neural", inference_seconds=0.0, train_seconds=100.0)
    (row,) = sections_of(runs.table(), runs.read)[0].csv_files["break_even"].to_dict("records")
    assert (row["seconds_rival"], row["seconds_break_even"]) == ("ready", 100)
