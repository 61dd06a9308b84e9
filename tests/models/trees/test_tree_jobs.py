"""Trees and wide tables, from the command line."""

import sys

import joblib
import numpy as np
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from torch.testing import assert_close

from bones.experiment.run import run_experiment
from bones.explainers.traditional.exact import TreeSHAP
from bones.games.game import of_class
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.trees import CompiledTreeGame
from bones.metrics.distances import NMSE
from bones.support.errors import BonesError
from bones.support.runtime import stream
from tests.helpers.common import (
    configured_explainer,
    configured_plan,
    configured_problem,
    stored_arrays,
    stored_runs,
)
from tests.models.trees.test_libraries import TARGETS, WORDS_AND_GAPS, fitted

SMALL = ("blackbox.trees=5", "instances=3", "game.background=4")


@pytest.mark.parametrize(
    ("name", "shape", "output"),
    [
        ("cancer", (569, 30), "margin"),
        ("digits", (1797, 64), "margin"),
        ("correlated", (1000, 60), "value"),
        ("independent", (1000, 60), "value"),
        pytest.param("communities", (1994, 101), "value", marks=pytest.mark.real_data),
    ],
)
def test_a_wide_tables_defaults_give_an_exact_reference(name, shape, output):
    plan = configured_plan(f"dataset={name}")
    assert (len(plan.train) + len(plan.dataset.validation), len(plan.players)) == shape
    assert (plan.reference_mode, plan.output.name, len(plan.x)) == ("exact", output, 100)
    assert configured_plan(f"dataset={name}", "blackbox=forest").reference_mode == "exact"
    assert configured_plan(f"dataset={name}", "blackbox=mlp").reference_mode == "sampled"


@pytest.mark.parametrize(("name", "inside"), [("correlated", 0.99), ("independent", 0)])
def test_the_synthetic_tables_are_as_described(name, inside):
    dataset = configured_plan(f"dataset={name}").dataset
    x, target = (
        np.concatenate([getattr(dataset.train, part), getattr(dataset.validation, part)])
        for part in ("x", "labels")
    )
    assert abs(x.mean(0)).max() < 1e-6 and abs(x.std(0) - 1).max() < 1e-6
    assert (target - x[:, :30:3].sum(1)).std() == pytest.approx(0.01, rel=0.1)
    triples = np.concatenate([np.arange(30) // 3, np.arange(30, 60)])
    together, correlations = triples[:, None] == triples, np.corrcoef(x.T)
    assert correlations[together & ~np.eye(60, dtype=bool)].mean() == pytest.approx(inside, abs=0.015)
    assert abs(correlations[~together]).max() < 0.15


@pytest.mark.parametrize("blackbox", ["gbt", "xgboost", "forest"])
@pytest.mark.parametrize("output", ["probability", "logit", "auto"])
def test_built_in_trees_play_their_models_game_from_the_cache_too(blackbox, output):
    if (blackbox, output) == ("forest", "logit"):
        with pytest.raises(BonesError, match="exactly 0 or 1"):
            configured_problem("blackbox=forest", "game.output=logit", *SMALL)
        return
    built, cached = (
        configured_problem(f"blackbox={blackbox}", f"game.output={output}", *SMALL) for _ in range(2)
    )
    assert type(cached.game) is CompiledTreeGame and cached.id == built.id and cached.blackbox.accuracy > 0.7
    general = MarginalGame(cached.blackbox.model(cached.plan.output), cached.plan.background)
    assert_close(
        cached.reference, of_class(general.shapley_values(cached.x), cached.target), atol=1e-6, rtol=0
    )
    assert cached.game.exact_work(cached.x) == cached.plan.exact_rows


def test_the_forest_is_scikit_learns():
    problem = configured_problem("dataset=digits", "blackbox=forest", *SMALL)
    train, state = problem.plan.dataset.train, int(stream(0, "black box training").integers(2**31))
    forest = RandomForestClassifier(5, max_depth=12, random_state=state).fit(train.x, train.labels)
    assert_close(
        problem.blackbox.model("probability")(problem.x), torch.tensor(forest.predict_proba(problem.x))
    )


def test_a_probability_past_the_limit_is_sampled_and_the_message_names_the_margin(bones, workdir):
    wide = ("dataset=cancer", *SMALL, "game.output=probability")
    status, _, err = bones(*wide, "explainer=tree_shap")
    (run,) = stored_runs(workdir)
    assert status == 0 and "game.output=margin would be exact" in err
    assert (
        run.data.params["reference_kind"] == "sampled" and "not a sum of leaves" in run.data.tags["skipped"]
    )
    for refused in ("reference.mode=exact", "explainer=exact explainer.max_rows=1e6"):
        status, _, err = bones(*wide, *refused.split())
        assert status == 1 and "game.output=margin would be exact" in err


def test_a_rerun_keeps_a_sampled_reference_that_could_now_be_exact(bones, workdir, monkeypatch):
    job = ("dataset=correlated", *SMALL)
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("bones.modalities.table.plan.work_on_trees", lambda rows, *_: rows)
        assert bones(*job)[0] == 0
    assert bones(*job)[0] == 0
    status, out, _ = bones("rerun", stored_runs(workdir)[0].info.run_id)
    old, new, again = stored_runs(workdir)
    assert [run.data.params["reference_kind"] for run in (old, new, again)] == ["sampled", "exact", "sampled"]
    assert old.data.tags["problem_id"] == again.data.tags["problem_id"] != new.data.tags["problem_id"]
    assert status == 0 and "identical" in out


@pytest.mark.parametrize("name", ["lightgbm", "histograms"])
def test_a_users_file_of_trees_with_text_and_gaps(bones, workdir, name):
    joblib.dump(fitted(name, "three")[0], "model.joblib")
    WORDS_AND_GAPS.assign(y=TARGETS["three"]).to_parquet("rows.parquet")
    own = (
        "dataset=csv",
        "dataset.path=rows.parquet",
        "dataset.target=y",
        "dataset.categorical=[grade]",
        "blackbox=file",
        "blackbox.path=model.joblib",
    )
    status, _, err = bones(
        *own, *SMALL[1:], "game.output=margin", "explainer=tree_shap", "metric=[l1,inclusion_auc]"
    )
    assert status == 0 and "general path" not in err, err
    problem = configured_problem(*own, *SMALL[1:], "game.output=margin")
    general = MarginalGame(problem.blackbox.model("margin"), problem.plan.background)
    (run,) = stored_runs(workdir)
    arrays = stored_arrays(workdir, run)
    assert_close(torch.tensor(arrays["values"]), of_class(general.shapley_values(problem.x), problem.target))
    assert 0 < arrays["curve_inclusion_auc"].min() <= arrays["curve_inclusion_auc"].max() < 1


def test_built_in_trees_that_fail_their_trial_get_a_reference_that_can_be_had(monkeypatch, capsys):
    monkeypatch.setattr("bones.modalities.table.user_models.conversion.reproduces", lambda *_: False)
    problem = configured_problem("dataset=correlated", *SMALL)
    assert problem.plan.reference_mode == "sampled" and "general path" in capsys.readouterr().err
    assert "could read none" in run_experiment(problem, TreeSHAP(), {}, 1, 0).reason


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("game.output=margin", "raw score of boosted trees"),
        ("game.output=margin blackbox=forest", "a forest's probability is a sum of leaves"),
        ("game.output=margin blackbox=gbt game.removal=surrogate", "needs marginal or baseline removal"),
        ("blackbox=xgboost", r'pip install "\.\[xgboost\]"'),
    ],
)
def test_refusals_come_before_any_training(overrides, message, monkeypatch):
    monkeypatch.setitem(sys.modules, "xgboost", None)
    with pytest.raises(BonesError, match=message):
        configured_plan(*overrides.split())


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize(
    ("name", "published"),
    [
        ("correlated", (0.0179, 0.0145, 0.00765)),
        ("independent", (0.00785, 0.0062, 0.00331)),
        ("communities", (0.0359, 0.0321, 0.0195)),
    ],
)
def test_leverage_shaps_published_table_is_reproduced(name, published):
    explainers, errors = map(configured_explainer, ("permutation", "kernelshap", "leverage_shap")), []
    protocol = "+experiment=leverage_shap_table", f"dataset={name}", "instances=40"
    problems = [configured_problem(*protocol, f"problem_seed={seed}") for seed in range(5)]
    for explainer in explainers:
        results = (
            run_experiment(each, explainer, {"nmse": NMSE()}, 8 * each.game.players, 0) for each in problems
        )
        errors.append(np.mean([result.metrics["nmse"] for result in results]))
    assert errors == pytest.approx(published, rel=0.5)
