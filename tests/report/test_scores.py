import pandas as pd
import pytest
from rich.console import Console

from bones.report.leaderboard import leaderboard
from bones.report.scores import method_table, stale_scores

USUAL = {
    "status": "FINISHED",
    "skipped": None,
    "seed": "0",
    "family": "traditional",
    "estimand": "game",
    "problem": "toy",
    "problem_id": "abc",
    "timed_on": "cpu",
    "inference_seconds": 0.001,
}


def runs(*rows):
    return pd.DataFrame([USUAL | {"run_id": f"run{n}", "start_time": n} | row for n, row in enumerate(rows)])


def p_l1(*rows):
    return method_table(runs(*rows))["p_l1"].dropna().to_dict()


def printed(table, width=160):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(leaderboard(table))
    return capture.get()


A, B, C = {"method": "a", "l1": 1.0}, {"method": "b", "l1": 2.0}, {"method": "c", "l1": 5.0}


def test_p_is_linear_between_the_best_and_the_worst():
    assert p_l1(A, B, C) == {"a": 1, "b": 0.75, "c": 0}


def test_p_is_one_when_all_are_equal():
    assert p_l1(B) == {"b": 1}
    assert p_l1(A, B | {"l1": 1.0}) == {"a": 1, "b": 1}


def test_a_method_is_the_mean_of_its_seeds_newest_runs():
    assert p_l1(A, C, B | {"l1": 99.0}, B, B | {"seed": "1", "l1": 4.0})["b"] == 0.5


@pytest.mark.parametrize(
    "outsider",
    [
        {"status": "FAILED"},
        {"status": "RUNNING"},
        {"status": "KILLED"},
        {"family": "control"},
        {"skipped": "no"},
        {"l1": None},
    ],
    ids=str,
)
def test_only_finished_competitors_count(outsider):
    assert p_l1(A, B, C | outsider) == {"a": 1, "b": 0}


def test_a_newer_run_without_a_metric_does_not_erase_it():
    assert p_l1(A, B, B | {"l1": None, "l2": 1.0}) == {"a": 1, "b": 0}


def test_only_outdated_scores_are_rewritten():
    table = runs(A | {"p_l1": 1.0}, B | {"p_l1": 0.0}, C, A | {"status": "FAILED"})
    assert stale_scores(table) == {"run1": {"p_l1": 0.75}, "run2": {"p_l1": 0.0}}


def test_the_leaderboard_ranks_and_shows_names_as_they_are():
    lines = printed(runs(C, A | {"method": "[red]a"}, B)).splitlines()
    assert [line.split()[:3] for line in lines[-3:]] == [
        ["[red]a", "1.00", "1.00"],
        ["b", "2.00", "0.75"],
        ["c", "5.00", "0.00"],
    ]


def test_the_leaderboard_warns_of_what_would_mislead():
    text = printed(
        runs(
            A | {"reference_l1": 0.5},
            B | {"timed_on": "H100", "estimand": "proxy"},
            C | {"skipped": "too deep"},
        )
    )
    for note in (
        "b *",
        "of its own of 0.500",
        "Times are from H100",
        "those from cpu",
        "Skipped c: too deep",
    ):
        assert note in text


def test_no_digit_is_cut_in_a_narrow_terminal():
    numbers = {
        "l1": 1.2e-8,
        "l2": 3.4e-17,
        "kendall": -0.567,
        "train_seconds": 123.4,
        "inference_model_rows": 1.59e8,
    }
    text = printed(
        runs(numbers | {"method": "unbiased_kernelshap budget=128"}, A, A | {"seed": "1"}), width=80
    )
    assert all(
        cell in text for cell in ("unbiased_kernelshap", "1.2e-08", "3.4e-17", "-0.567", " 123 ", "159M")
    )
