"""The background's own error, all training rows as the game, and budgets in model rows there."""

import numpy as np
import pandas as pd
import pytest

from bones.experiment.run import run_experiment
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.explainers.traditional.rowwise import RowWise
from bones.metrics.distances import L1
from bones.support.errors import BonesError
from tests.helpers.common import configured_problem, configured_spec, stored_arrays, stored_runs

MONKS = ("instances=20", "blackbox.hidden=[16,16]", "blackbox.steps=300")


def distance(first, second):
    return (first.reference - second.reference).abs().sum(1).mean().item()


@pytest.mark.parametrize("size", [5, 40, 200])
@pytest.mark.parametrize("model", [MONKS, ("instances=20", "blackbox=forest", "blackbox.trees=5")])
def test_background_l1_is_near_the_true_distance(model, size):
    whole, part = (configured_problem(*model, f"game.background={each}") for each in ("all", size))
    assert 1 / 1.5 < part.facts()["background_l1"] / distance(part, whole) < 1.5
    assert whole.facts()["background_l1"] == 0 and whole.game.components == len(whole.plan.train)


def test_a_poor_reference_does_not_inflate_it():
    poor = configured_problem(*MONKS, "reference.mode=sampled", "reference.budget=16")
    exact = configured_problem(*MONKS).facts()["background_l1"]
    assert poor.reference_l1 > 0.7 * exact and poor.facts()["background_l1"] == pytest.approx(exact, rel=0.2)


@pytest.mark.parametrize("setting", ["game.removal=baseline", "reference.mode=none"])
def test_it_needs_a_drawn_background_and_a_reference(setting):
    assert "background_l1" not in configured_problem(*MONKS, setting).facts()


def test_a_model_that_fails_on_other_rows_loses_only_that_figure(monkeypatch, empty_cache, capsys):
    def fail(*_):
        raise BonesError("The black box returned NaN.")

    monkeypatch.setattr("bones.modalities.table.background_error.explain_in_batches", fail)
    assert configured_problem(*MONKS).facts().keys() == {"blackbox_accuracy", "reference_l1"}
    assert "background_l1 is left out" in capsys.readouterr().err


def test_a_sampled_reference_on_all_rows_knows_its_error():
    job = (*MONKS, "game.background=all")
    sampled = configured_problem(*job, "reference.mode=sampled", "reference.budget=12")
    assert sampled.reference_l1 == pytest.approx(distance(sampled, configured_problem(*job)), rel=0.35)


@pytest.mark.parametrize("size", ["All", "0", "1.5", "true"])
def test_another_word_for_the_size_is_refused(size):
    with pytest.raises(BonesError, match=r"game\.background must be a whole number of at least 1, or all"):
        configured_spec(f"game.background={size}")


def test_methods_compete_on_equal_rows(bones, workdir):
    job = (*MONKS, "game.background=all", "budget=250rows")
    assert bones("-m", *job, "explainer=rowwise,monte_carlo,permutation")[0] == 0
    status, out, _ = bones(*job, "explainer=kernelshap", "explainer.background_rows=10")
    runs = {run.data.tags["method"].removesuffix(" budget=250rows"): run for run in stored_runs(workdir)}
    skipped = runs.pop("permutation")
    assert status == 0 and "explainer.background_rows" in skipped.data.tags["skipped"]
    assert set(runs) == {"rowwise", "monte_carlo", "kernelshap background_rows=10"}
    for run in runs.values():
        assert 200 < run.data.metrics["inference_model_rows"] <= 250
        assert run.data.params["game.background"] == "all"
        assert run.data.tags["problem_id"] == skipped.data.tags["problem_id"]
        found = stored_arrays(workdir, run)
        assert ("standard_errors" in found) == ("background_rows" not in run.data.tags["method"])
        assert np.abs(found["values"] - found["reference"]).sum(1).mean() == pytest.approx(
            run.data.metrics["l1"]
        )
    assert "all 302 training rows" in out and "true values move" not in out
    assert bones("rerun", runs["rowwise"].info.run_id)[0] == 0
    assert stored_runs(workdir)[-1].data.metrics["l1"] == runs["rowwise"].data.metrics["l1"]


def test_the_leaderboard_tells_of_the_background_and_of_the_cap(bones, workdir, monkeypatch):
    monkeypatch.setattr("bones.report.output.contents.problem_plots", lambda *_: iter(()))
    status, out, _ = bones(*MONKS, "explainer=rowwise", "explainer.tolerance=0.001", "budget=3")
    (run,) = stored_runs(workdir)
    logged, text = run.data.metrics["background_l1"], " ".join(out.split())
    assert status == 0 and f"true values move by an L1 of about {logged:.2g}" in text
    assert (
        "hit its cap before its tolerance on 20 instance(s)" in text
        and stored_arrays(workdir, run)["at_cap"].all()
    )
    assert bones("report")[0] == 0
    (leaderboard,) = workdir.glob("report/*/leaderboard.csv")
    assert pd.read_csv(leaderboard)["background_l1"].item() == pytest.approx(logged)


@pytest.mark.slow
@pytest.mark.real_data
def test_on_census_rowwise_beats_a_sample_of_the_rows():
    job = ("dataset=census", "instances=12")
    whole, part = configured_problem(*job, "game.background=all"), configured_problem(*job)
    assert 1 / 1.5 < part.facts()["background_l1"] / distance(part, whole) < 1.5
    ours, theirs = (
        run_experiment(whole, each, {"l1": L1()}, "12800rows", 0).metrics["l1"]
        for each in (RowWise(), KernelSHAP(background_rows=100))
    )
    assert ours < 0.6 * theirs
