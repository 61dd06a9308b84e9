"""Conditional removal on the command line, and samplers that fit a game of their own."""

from collections import Counter, defaultdict

import pytest

from bones.experiment.run import run_experiment
from bones.explainers.refitted import Refitted
from bones.explainers.traditional.exact import Exact
from bones.suite.ranking import official_ranking
from bones.suite.tracks import chosen_tracks
from tests.helpers.common import configured_problem, stored_runs

KNOWN = ("game.removal=conditional", "game.conditional=known")


@pytest.mark.slow
@pytest.mark.parametrize("correlation", [0.5, 0.9])
def test_the_protocols_errors_meet_their_targets(correlation):
    problem = configured_problem(
        "dataset=gaussian", f"dataset.correlation={correlation}", "instances=250", *KNOWN
    )
    assert len(problem.plan.train) == 1000
    for kind, most in (("gaussian", 0.15), ("forest", 0.35)):
        found = run_experiment(problem, Refitted(Exact(), kind), {}, 1, 0)
        assert (found.estimate.values - problem.reference).abs().mean() <= most


def test_a_sampler_is_scored_against_the_true_game_and_its_fit_counts_as_training(bones, workdir):
    kinds = "explainer.conditional=null,gaussian,auto,shapiq_gaussian,shapiq_copula"
    status, out, err = bones("-m", "dataset=gaussian", *KNOWN, "instances=4", "budget=256", kinds)
    assert status == 0 and "kernelshap conditional=gaussian" in out, err
    runs = stored_runs(workdir)
    true, gaussian, auto, *peers = (run.data.metrics for run in runs)
    assert len({run.data.tags["problem_id"] for run in runs}) == 1
    assert true["l1"] < 1e-6 < gaussian["l1"] == auto["l1"] < min(each["l1"] for each in peers) < 5
    assert (true["train_model_rows"], gaussian["train_model_rows"]) == (0, 100) and auto[
        "train_model_rows"
    ] > 1e6
    assert {each["inference_model_rows"] for each in (gaussian, *peers)} <= {25_401, 25_600}


def test_a_fitted_game_names_its_distribution_and_its_error(bones, workdir):
    status, out, err = bones("dataset=mixed", "game.removal=conditional", "instances=3", "explainer=rowwise")
    (run,) = stored_runs(workdir)
    assert status == 0 and "forest distribution" in run.data.tags["problem"], err
    assert run.data.metrics["distribution_l1"] > run.data.metrics["l1"] > 0 and "fitted to a sample" in out


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (("dataset=gaussian", KNOWN[1]), "applies only to game.removal=conditional"),
        (KNOWN, "needs a dataset that knows its distribution"),
        (("game.removal=conditional", "game.conditional=copula"), "only complete columns of numbers"),
        (("dataset=gaussian", "dataset.rows=40", "instances=2", KNOWN[0]), "needs 40 rows"),
        (("explainer=fastshap", "explainer.conditional=auto"), "applies to samplers"),
        (("explainer.conditional=known",), "explainer.conditional"),
        (("dataset=gaussian", "instances=2", "explainer.conditional=auto"), "Add game.removal=conditional"),
        (("blackbox=formula",), "needs a regression table"),
    ],
)
def test_a_bad_setting_names_its_cause(bones, overrides, message):
    status, out, err = bones(*overrides)
    assert status != 0 and message in " ".join((out + err).split())


def test_the_track_hides_the_true_game(bones, workdir):
    job = "+experiment=suite", "track=conditional", "dataset=gaussian_strong", "seed=0"
    assert bones(*job, "explainer=rowwise", "explainer.conditional=null,gaussian")[0] == 0
    marginal, fitted = (run.data.metrics["l1"] / 8 for run in stored_runs(workdir))
    assert marginal > 1.2 and fitted < 0.25


def test_auto_is_close_to_the_best_kind_on_every_problem_of_the_track():
    (track,) = chosen_tracks(2, "conditional")
    entries = {row.entry.name: row.entry for row in official_ranking(track, "numbers").rows}
    errors = defaultdict(Counter)
    for kind in ("auto", "gaussian", "copula", "forest"):
        for run in filter(lambda run: run.l1, entries[f"rowwise conditional={kind}"].runs):
            errors[run.problem][kind] += sum(run.l1)
    assert len(errors) == 4 and all(each["auto"] <= 1.2 * min(each.values()) for each in errors.values())
