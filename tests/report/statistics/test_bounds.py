"""Scores that a sampled reference cannot resolve, on runs whose errors are chosen by hand."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bones.report.output.contents import sections_of
from bones.report.statistics.comparable import ComparableRuns
from bones.report.tables.formats import latex
from bones.report.tables.leaderboard import leaderboard
from tests.helpers.common import rng, stored_runs
from tests.report.made_up import Runs

SPREAD = rng().gamma(9, 1 / 9, 20)
SPREAD /= SPREAD.mean()
METRICS = ("l1", "l2", "nmse", "spearman", "coverage", "exclusion_auc")
COVERAGE = {"heading": "coverage", "best": 0.95, "precedence": 9}
ERRORS = {"kernelshap budget=8": 0.04, "rowwise budget=8": 0.1, "rough budget=8": 0.35, "wild budget=8": 0.55}


def sampled(errors=ERRORS, metrics=METRICS, runs=None, own_error=0.05, problem="p"):
    runs = runs or Runs()
    for method, l1 in errors.items():
        scores = {
            "l2": l1**2,
            "nmse": 2 * l1**2,
            "spearman": 1 - l1,
            "coverage": 0.5 + l1,
            "exclusion_auc": l1,
        }
        scores = {name: score for name, score in scores.items() if name in metrics}
        described = {name: COVERAGE if name == "coverage" else {} for name in metrics}
        runs.add(method, SPREAD * l1, problem=problem, reference_l1=own_error, measures=described, **scores)
        runs.arrays[runs.rows[-1]["run_id"]] |= {
            f"score_{name}": SPREAD * each for name, each in scores.items()
        }
        if "l1" not in metrics:
            del runs.rows[-1]["l1"]
    return runs


def test_every_score_against_the_reference_is_one_bound_for_the_unresolved_methods():
    runs = sampled()
    (section,) = sections_of(runs.table(), runs.read)
    table = section.csv_files["leaderboard"]
    assert table["rank"].tolist() == [1, 1, 3, 4]
    assert table["l1"].tolist() == pytest.approx([0.15, 0.15, 0.35, 0.55])
    assert table["p_l1"].tolist() == pytest.approx([1, 1, 0.5, 0])
    assert table.loc[:1, ["l2", "nmse", "spearman", "p_l2"]].to_numpy() == pytest.approx(
        np.tile([0.01, 0.02, 0.9, 1], (2, 1))
    )
    for name in ("l1", "l2", "nmse", "spearman"):
        assert table[f"{name}_is_bound"].tolist() == [True, True, False, False]
        assert table[f"{name}_low"].isna().tolist() == [True, True, False, False]
    assert table["coverage"].isna().tolist() == [True, True, False, False]
    assert table["exclusion_auc"].tolist() == list(ERRORS.values())


def test_each_table_and_plot_marks_the_bound_and_names_the_setting():
    runs = sampled({**ERRORS, "rough budget=16": 0.3})
    (section,) = sections_of(runs.table(), runs.read)
    for table in (section.tables[0], leaderboard(runs.table(), runs.read)):
        cells = [cell.text for row in table.rows for cell in row]
        assert cells.count("≤0.150") == cells.count("≥0.900") == 2 and "reference.budget" in " ".join(
            table.notes
        )
        assert r"\ensuremath{\le}0.150" in latex(table)
    best, bounds = (section.tables[0].answers[index] for index in (0, 1))
    assert "kernelshap or rowwise (both closer than the reference can resolve)" in best
    assert "at most 0.150. Raise reference.budget" in bounds
    texts = {plot.name: [each.get_text() for each in plot.figure.axes[0].texts] for plot in section.plots()}
    assert texts["quadrant"] == texts["error_against_rows"] == ["≤0.150: not resolved"]
    assert texts["error_against_budget"] == ["≤0.0200: not resolved"]


def test_the_tables_across_problems_rank_nothing_within_a_bound():
    runs = sampled(runs=sampled(), problem="q")
    overview, nmse, mean_p = sections_of(runs.table(), runs.read)[0].tables
    assert [[row[0].text, row[3].text] for row in overview.rows[:3]] == [["1", "unresolved"]] * 2 + [
        ["3", "1.00x"]
    ]
    assert [row[1].text for row in nmse.rows].count("≤0.0200") == 2
    assert [row[1] for row in mean_p.rows[:2]] == [("1.00", "", 0, ())] * 2


@settings(max_examples=20)
@given(st.floats(0, 1), st.floats(1e-3, 1), st.sampled_from(["l1", "l2", "nmse", "spearman"]))
def test_exact_values_never_lose_however_wrong_the_references_own_estimate_is(own_error, true_error, metric):
    errors = {"kernelshap budget=8": true_error / 10, "exact": true_error}
    runs = sampled(errors, [metric], own_error=own_error + 1e-9)
    assert runs.results().methods["rank"].tolist() == [1, 1]


@pytest.mark.parametrize("metric", ["l1", "l2"])
def test_stored_p_scores_are_corrected_and_marked(metric):
    runs = sampled(metrics=[metric])
    table = runs.table().assign(**{f"p_{metric}": [1, 0.9, 0.4, 0]})
    updates = pd.DataFrame(ComparableRuns(table, runs.read).outdated_p_scores()).T
    assert updates.at["run1", f"p_{metric}"] == 1
    assert updates["p_l1_bound"].dropna().to_dict() == pytest.approx({"run0": 0.15, "run1": 0.15})


def test_a_real_sweep_keeps_its_measured_scores_and_shows_bounds(bones, workdir):
    job = (
        "blackbox.steps=5",
        "instances=4",
        "game.background=5",
        "reference.mode=sampled",
        "reference.budget=16",
    )
    status, out, _ = bones("-m", *job, "explainer=exact,kernelshap", "budget=32")
    metrics = [run.data.metrics for run in stored_runs(workdir) if "l1" in run.data.metrics]
    assert status == 0 and "≤" in out and "reference.budget" in out
    assert [each["p_l1"] for each in metrics] == [1, 1] and metrics[0]["l1"] != metrics[1]["l1"]
    assert all(each["l1"] < each["p_l1_bound"] for each in metrics)


def test_across_problems_exact_values_stay_first_and_a_bound_weakens_no_lead():
    runs = sampled({"exact": 0.05, "kernelshap budget=8": 0.01, "rough budget=8": 0.1})
    sampled({"kernelshap budget=8": 0.01, "rough budget=8": 0.1}, runs=runs, own_error=0, problem="q")
    rows = [[cell.text for cell in row[:3]] for row in sections_of(runs.table(), runs.read)[0].tables[0].rows]
    assert rows == [
        ["1", "exact", "0 of 2"],
        ["1 to 2", "kernelshap budget=8", "1 of 2"],
        ["2 to 3", "rough budget=8", "0 of 2"],
    ]
