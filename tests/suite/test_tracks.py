"""The rules of version 2's tracks, on made-up entries and on the shipped baselines."""

from dataclasses import replace

import numpy as np
import pytest

from bones.cli.launch.suite_jobs import suite_jobs
from bones.report.plots.canvas import report_style
from bones.suite.costs import break_even_table
from bones.suite.entries import SuiteRun, averaged, shipped_entries
from bones.suite.figures import error_against_budget, error_against_total_rows
from bones.suite.leaderboard import ranking_table, unranked_table
from bones.suite.ranking import official_ranking, rankings, why_unranked
from bones.suite.tracks import chosen_tracks
from bones.support.discovery import built_in_class
from tests.helpers.common import SHAPLEY_EXPLAINERS

GAMES, TABLES, NEURAL = (chosen_tracks(2, name)[0] for name in ("games", "tables", "neural"))
LATER = [chosen_tracks(2, name)[0] for name in ("interactions", "prompts", "conditional")]
INTERACTIONS = LATER[0]


def shipped(track, name):
    return next(entry for entry in shipped_entries(track) if entry.name == name)


def mine(track, change=lambda run: run, like="kernelshap"):
    entry = shipped(track, like)
    return replace(entry, name="mine", origin="local", runs=tuple(filter(None, map(change, entry.runs))))


def declined(run):
    return replace(run, l1=None, no_answer="skipped: not for me")


def texts(table):
    return [[cell.text for cell in row] for row in table.rows]


def jobs(*overrides):
    found = suite_jobs({"suite": 2, "track": None}, overrides)
    return [dict(each.split("=") for each in job) for job in found]


def test_the_default_sweep_is_every_trial_of_games_and_tables():
    found = [(job["track"], job["dataset"], job["budget"], int(job["seed"])) for job in jobs()]
    assert found == [(track.name, *trial) for track in (GAMES, TABLES) for trial in track.trials()]


def test_overrides_narrow_the_sweep_and_a_dataset_finds_its_tracks():
    assert [job["track"] for job in jobs("dataset=cancer", "budget=4d", "seed=1")] == ["games", "tables"]
    assert {job["track"] for job in jobs("dataset=census")} == {"tables"}
    assert {(job["track"], job["blackbox"]) for job in jobs("dataset=imagenette")} == {("neural", "vit_tiny")}
    assert len(jobs("track=neural")) == len(NEURAL.trials()) and len(jobs("suite=1")) == 108


@pytest.mark.parametrize("track", [GAMES, TABLES, NEURAL, *LATER], ids=lambda track: track.name)
def test_each_ranked_baseline_scores_as_the_definition_says(track):
    def error(entry, name, budget):
        norm = np.abs(track.problems[name].reference).sum(1).mean()
        runs = [run for run in entry.runs if run.problem == name and run.budget in (budget, None)]
        return np.mean([min(np.mean(run.l1), norm) for run in runs])

    cells, rows = {trial[:2] for trial in track.trials()}, official_ranking(track).rows
    assert len(rows) > 5
    for row in rows:
        ratios = [error(row.entry, *cell) / error(shipped(track, track.anchor), *cell) for cell in cells]
        assert row.score.value == pytest.approx(np.exp(np.log(np.maximum(ratios, 1e-3)).mean()))


@pytest.mark.parametrize("track", [GAMES, TABLES, NEURAL, *LATER], ids=lambda track: track.name)
def test_the_baselines_are_of_present_versions_and_none_has_crashed(track):
    for entry in shipped_entries(track):
        option = entry.name.split()[0]
        if not option.startswith("shap"):
            assert str(built_in_class("explainer", option).method_version) in entry.method_version.split(", ")
        failures = [run.no_answer for run in entry.runs if (run.no_answer or "").startswith("failed")]
        assert all("is too small for" in failure for failure in failures), entry.name


def test_each_peer_is_on_tables_both_ways_and_each_sampler_is_on_games():
    names = {entry.name for entry in shipped_entries(TABLES)}
    peers = {name for name in names if name.startswith("shap") and "interaction_factor" not in name}
    assert len(peers) == 16 and all(
        f"{name} per_row=true" in names for name in peers if "per_row" not in name
    )
    samplers = {name for name in SHAPLEY_EXPLAINERS if built_in_class("explainer", name).uses_budget}
    assert samplers - {"gradient_shap"} <= {entry.name for entry in shipped_entries(GAMES)}
    few_calls = [row.entry.name for row in official_ranking(GAMES, "few_calls").rows]
    assert any("ShaplEIG" in name for name in few_calls) and any("PolySHAP" in name for name in few_calls)


def test_a_method_is_ranked_only_on_what_it_answers_in_full():
    entry = mine(NEURAL, lambda run: run if run.problem == "imagenette" else declined(run))
    (ranking,) = rankings(NEURAL, [entry])
    assert ranking.part == "images" and ranking.has_ranks and ranking.own[0].score.value == 1
    assert "vit_shapley" in [row.entry.name for row in ranking.rows]
    assert "vit_shapley" not in [row.entry.name for row in official_ranking(NEURAL).rows]
    table = unranked_table(NEURAL, [entry])
    assert texts(table) == [["mine (yours)", "it answers 3 of the 15 runs", "images"]]
    assert "skipped: not for me" in table.notes[0]


def test_a_rank_on_a_part_does_not_hide_the_other_runs():
    compared, part = rankings(GAMES, [mine(GAMES, lambda run: run if run.budget == "2d+2" else None)])
    assert (len(compared.trials), compared.has_ranks, part.part) == (18, False, "few_calls")


def test_a_method_with_one_hole_is_compared_without_a_rank():
    first = shipped(GAMES, "kernelshap").runs[0]
    (ranking,) = rankings(GAMES, [mine(GAMES, lambda run: declined(run) if run is first else run)])
    table = ranking_table(ranking)
    assert {row[0] for row in texts(table)} == {"-"} and ranking.numbers()["rank"].isna().all()
    assert "It has no rank on the track, because it answers 89 of the 90 runs" in table.answers[0]
    assert not rankings(GAMES, [mine(GAMES, declined)])


@pytest.mark.parametrize(
    ("track", "change", "reason"),
    [
        (TABLES, {"train_model_rows": 1}, "it spends model rows before it explains"),
        (TABLES, {"inference_model_rows": 1e9}, "a run exceeded its budget"),
        (GAMES, {"budget": None}, "it takes no budget"),
        (NEURAL, {"train_model_rows": 100_000}, None),
        (NEURAL, {"train_model_rows": 100_001}, "it trains beyond the cap"),
        (NEURAL, {"budget": None, "inference_model_rows": 20}, None),
        (NEURAL, {"budget": None, "inference_model_rows": 21}, "a run exceeded its budget"),
    ],
)
def test_each_track_has_its_rule(track, change, reason):
    assert why_unranked(track, mine(track, lambda run: replace(run, **change)), track.trials()) == reason


def test_repeats_are_averaged_and_an_interrupted_one_is_ignored():
    lucky = SuiteRun("wbc", "4d", 0, (1.0, 2.0), inference_model_rows=10, inference_seconds=1)
    unlucky = replace(lucky, l1=(3.0, 6.0), inference_model_rows=20, inference_seconds=3)
    expected = replace(lucky, l1=(2.0, 4.0), inference_model_rows=20, inference_seconds=2)
    assert averaged([unlucky, declined(lucky), lucky]) == expected
    assert averaged([declined(lucky)]) == declined(lucky)


def test_the_break_even_point_is_where_training_has_been_saved():
    """The method errs as KernelSHAP does at 4d. That takes 40 rows on the reviews, and the method takes 4."""
    anchor = shipped(NEURAL, "kernelshap")
    errors = {"2d+2": 0.4, "4d": 0.2, "8d": 0.1}
    sampler = replace(anchor, runs=tuple(replace(run, l1=(errors[run.budget],)) for run in anchor.runs))
    run = SuiteRun("reviews", None, 0, (0.2,), inference_model_rows=4, train_model_rows=36_000)
    trained = replace(anchor, name="mine", runs=(run,))
    ((problem, method, *_, count, rival),) = texts(break_even_table(NEURAL, [sampler, trained], [trained]))
    assert (problem, method, count) == ("reviews", "mine", "1,000") and rival.startswith("kernelshap")


def test_the_break_even_point_is_a_bound_if_a_sampler_is_better_at_its_least_budget():
    entries = [shipped(NEURAL, name) for name in ("kernelshap", "odd_gp", "vit_shapley")]
    ((*_, count, _),) = texts(break_even_table(NEURAL, entries, entries))
    assert count.startswith("at least ")


def test_the_figures_draw_the_methods_errors_and_rows():
    entry = mine(GAMES, like="odd_gp")
    with report_style():
        figure = error_against_budget(official_ranking(GAMES, entries=[entry]), "name").figure
        totals = error_against_total_rows(NEURAL, [trained := mine(NEURAL, like="fastshap")]).figure
    (line,) = (line for line in figure.axes[0].lines if line.get_linewidth() > 2)
    relative = [
        np.mean([run.l1 for run in entry.runs if (run.problem, run.budget) == (name, "4d")])
        / np.abs(problem.reference).sum(1).mean()
        for name, problem in GAMES.problems.items()
    ]
    assert line.get_ydata()[1] == pytest.approx(np.exp(np.log(relative).mean()))
    assert "mine (yours)" in [text.get_text() for text in figure.legends[0].get_texts()]
    first = trained.runs[0]
    rows = [axes.lines[0].get_xdata()[0] for axes in totals.axes[:3]]
    assert rows == [
        first.train_model_rows + count * first.inference_model_rows for count in (10, 1000, 100_000)
    ]
