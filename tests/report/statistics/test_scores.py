import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from bones.report.output.terminal import terminal
from bones.report.statistics.comparable import ComparableRuns
from bones.report.statistics.scores import method_table
from bones.report.tables.leaderboard import leaderboard
from tests.report.made_up import described, label_columns

USUAL = {
    "status": "FINISHED",
    "skipped": None,
    "seed": "0",
    "family": "traditional",
    "estimand": "game",
    "problem": "toy",
    "problem_id": "abc",
    "timed_on": "cpu",
    "method_version": "1",
    "inference_seconds": 0.001,
}


def no_arrays(run_id, prefixes):
    return {}


def runs(*rows, read=no_arrays):
    def complete(number, row):
        names = row.get("measures") or {name: {} for name in ("l1", "l2", "kendall") if name in row}
        identity = {"run_id": f"run{number}", "start_time": number, **label_columns(row["method"])}
        return USUAL | identity | row | {"measures": described(names, read(None, ()))}

    return pd.DataFrame([complete(number, row) for number, row in enumerate(rows)])


def methods(*rows, read=no_arrays):
    comparable = ComparableRuns(runs(*rows, read=read), read)
    return method_table(comparable.rescore(comparable.measures), comparable.measures)


def p_l1(*rows):
    return methods(*rows)["p_l1"].dropna().to_dict()


def printed(table, width=160):
    console = Console(width=width)
    with console.capture() as capture:
        console.print(terminal(leaderboard(table, no_arrays), width, compact=True))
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
    assert ComparableRuns(table, no_arrays).outdated_p_scores() == {
        "run1": {"p_l1": 0.75},
        "run2": {"p_l1": 0.0},
    }


def test_the_leaderboard_ranks_and_shows_names_as_they_are():
    lines = printed(runs(C, A | {"method": "[red]a"}, B)).strip().splitlines()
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
        "own L1 error is 0.500",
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
        "measures": {"l1": {}, "l2": {}, "kendall": {"heading": "kendall", "decimals": 3, "version": "2"}},
        "train_seconds": 123.4,
        "inference_model_rows": 1.59e8,
    }
    text = printed(
        runs(numbers | {"method": "unbiased_kernelshap budget=128"}, A, A | {"seed": "1"}), width=80
    )
    assert all(
        cell in text for cell in ("unbiased_kernelshap", "1.2e-08", "3.4e-17", "-0.567", " 123 ", "159M")
    )


@given(st.integers(-12, 12))
def test_rounding_is_a_tie_for_p_in_any_units(exponent):
    unit = 10.0**exponent

    def p(*errors):
        rows = [
            {"method": f"m{n}", "l1": each * unit, "l2": (each * unit) ** 2} for n, each in enumerate(errors)
        ]
        table = methods(*rows, read=lambda *_: {"reference": unit * np.array([[1.0, 0]])})
        return table["p_l1"].tolist(), table["p_l2"].tolist()

    assert p(0, 1e-9) == ([1, 1], [1, 1])
    assert p(0, 0.9e-6, 1.1e-6) == ([1, 1, 1], [1, 1, 1])
    assert p(0, 1e-5) == ([1, 0], [1, 0])
    assert p(0.5 + 1e-8, 0, 1, 0.5) == (
        pytest.approx([0.5, 1, 0, 0.5], abs=1e-12),
        pytest.approx([0.75, 1, 0, 0.75], abs=1e-12),
    )


def version(tag, seed, l1, method="a"):
    return {"method": method, "method_version": tag, "seed": str(seed), "l1": l1}


@pytest.mark.parametrize(
    ("rows", "mean", "note"),
    [
        ([version("source-x", 0, 1.0), version("source-y", 1, 3.0)], 3, "a: 1 run(s) of an older version"),
        ([version("source-x", 0, 1.0), version("source-y", 1, 9.0), version("source-x", 2, 3.0)], 2, "older"),
        ([version("1", 0, 1.0), version("1", 1, 3.0)], 2, None),
        ([version("1", 0, 1.0), version("2", 1, 3.0)], 3, "older version"),
        ([version("1", 0, 1.0), version("1.2.0-2", 1, 3.0)], 3, "older version"),
        (
            [version("unknown", 0, 1.0), version("source-x", 1, 3.0), version("source-y", 2, 5.0)],
            5,
            "2 run(s)",
        ),
        ([version("1", 0, 1.0), version("2", 1, 3.0) | {"status": "FAILED"}], 1, None),
        ([version("1", 0, 1.0, "a budget=8"), version("2", 0, 3.0, "a budget=16")], 3, "a budget=8: 1 run"),
    ],
)
def test_only_the_newest_version_of_a_method_is_averaged(rows, mean, note):
    assert methods(*rows)["l1"].tolist() == [mean]
    assert note in printed(runs(*rows)) if note else "version" not in printed(runs(*rows))


def test_rows_of_one_explainer_in_two_versions_are_pointed_out():
    assert "different versions" in printed(runs(version("1", 0, 1.0, "a depth=2"), version("2", 0, 3.0)))


def test_an_older_kendall_without_its_arrays_is_not_averaged_with_a_newer_one():
    newer = {"measures": {"kendall": {"heading": "kendall", "version": "2"}}, "seed": "1", "kendall": 1.0}
    rows = [
        {"method": "a", "kendall": 0.5, "measures": {"kendall": {"heading": "kendall"}}},
        {"method": "a"} | newer,
    ]
    assert methods(*rows)["kendall"].tolist() == [1] and "kendall: scores by older" in printed(runs(*rows))
