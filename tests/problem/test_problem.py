import gc
import weakref
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from bones.explainers.traditional.exact import Exact
from bones.games.game import of_class
from bones.modalities.table.dataset import TableDataset
from bones.models.blackbox import BlackBox
from bones.models.dataset import Split
from bones.problem.plan import ProblemSpec
from bones.problem.problem import build_problem
from bones.problem.settings import ReferenceSettings
from bones.support.errors import BonesError
from tests.helpers.common import configured_plan, configured_problem, normal

BRIEF = ("blackbox.steps=30", "instances=40", "game.surrogate_steps=30")


@pytest.mark.parametrize("removal", ["marginal", "surrogate"])
def test_a_cache_hit_equals_a_miss(empty_cache, capsys, removal):
    miss = configured_problem(*BRIEF, f"game.removal={removal}")
    assert "reference: " in capsys.readouterr().err
    hit = configured_problem(*BRIEF, f"game.removal={removal}")
    assert capsys.readouterr().err == ""
    assert (hit.id, hit.blackbox.accuracy) == (miss.id, miss.blackbox.accuracy)
    for name in ("x", "target", "empty", "full", "reference"):
        assert torch.equal(getattr(hit, name), getattr(miss, name))


@pytest.mark.parametrize("removal", ["marginal", "surrogate"])
def test_a_problem_is_freed_without_the_cycle_collector(removal):
    configured_problem(*BRIEF, f"game.removal={removal}")
    gc.disable()
    try:
        problem = configured_problem(*BRIEF, f"game.removal={removal}")
        parts = [weakref.ref(each) for each in (problem.plan.dataset, problem.plan.removal, problem.game)]
        del problem
        assert [part() for part in parts] == [None] * 3
    finally:
        gc.enable()


def test_whatever_changes_the_question_changes_the_id():
    changes = [
        "seed=0",
        "problem_seed=1",
        "instances=41",
        "blackbox.dropout=0.1",
        "game.removal=baseline",
        "game.removal=surrogate",
        "game.background=50",
        "game.output=logit",
        "game.target=label",
        "reference.mode=sampled",
        "reference.mode=none",
    ]
    assert len({configured_problem(*BRIEF, change).id for change in changes}) == len(changes)


def test_nothing_else_does():
    same = [
        "seed=5",
        "budget=16",
        "explainer=exact",
        "metric=l1",
        "reference.mode=exact",
        "reference.budget=99",
    ]
    assert configured_problem(*BRIEF, *same).id == configured_problem(*BRIEF).id


def test_targets_and_ends_are_the_black_boxs():
    predicted, labelled = configured_problem(*BRIEF), configured_problem(*BRIEF, "game.target=label")
    probabilities = predicted.blackbox.network(predicted.x).softmax(1).double()
    assert_close(predicted.full, probabilities.amax(1))
    assert torch.equal(labelled.target, labelled.plan.instances.labels)
    assert_close(labelled.full, of_class(probabilities, labelled.target))
    assert_close(labelled.reference.sum(1), labelled.full - labelled.empty, atol=1e-6, rtol=0)


def test_instances_are_validation_rows_and_the_background_is_not():
    plan = configured_plan()

    def rows(x):
        return set(map(tuple, x.tolist()))

    assert len(rows(plan.instances.x)) == len(rows(plan.background)) == 100
    assert rows(plan.instances.x) <= rows(plan.dataset.validation.x)
    assert rows(plan.background) <= rows(plan.dataset.train.x)
    assert torch.equal(configured_plan("instances=7").instances.x, plan.instances.x[:7])


def test_past_the_cost_limit_the_reference_is_sampled_and_knows_its_error():
    exact, sampled = (
        configured_problem(),
        configured_problem("reference.max_rows=1000", "reference.budget=32"),
    )
    assert (exact.plan.reference_mode, exact.reference_l1, sampled.plan.reference_mode) == (
        "exact",
        0,
        "sampled",
    )
    true_error = (sampled.reference - exact.reference).abs().sum(1).mean().item()
    assert true_error > 1e-3
    assert sampled.reference_l1 == pytest.approx(true_error, rel=0.25)


def test_a_wide_table_is_refused_exact_values_with_the_cost():
    split = Split(normal(200, 60), torch.zeros(200))
    dataset = TableDataset(
        train=split,
        validation=Split(split.x + 1, split.labels),
        columns=tuple(map(str, range(60))),
        categorical=(False,) * 60,
        classes=("a", "b"),
    )
    spec = ProblemSpec(dataset, BlackBox(torch.nn.Identity()), 10)
    plan = spec.plan
    assert (plan.reference_mode, plan.exact_rows) == ("sampled", 10 * 100 * 2.0**60)
    with pytest.raises(BonesError, match=r"1.2e\+21 model rows.*years.*explainer=kernelshap"):
        Exact().validate(plan.workload(128))
    with pytest.raises(BonesError, match=r"1.2e\+21 model rows.*reference.mode=sampled"):
        build_problem(replace(spec, reference=ReferenceSettings("exact")))


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["wbc", "census", "credit", "magic"])
def test_the_default_reference_is_exact(name):
    assert {
        configured_plan(f"dataset={name}", f"problem_seed={seed}").reference_mode for seed in range(3)
    } == {"exact"}


@pytest.mark.real_data
def test_credits_exact_values_agree_with_a_large_sample():
    exact, sampled = (
        configured_problem("dataset=credit", "instances=1", "game.background=20", f"reference.mode={mode}")
        for mode in ("exact", "sampled")
    )
    assert_close(exact.reference.sum(1), exact.full - exact.empty, atol=1e-6, rtol=0)
    assert (exact.reference - sampled.reference).abs().sum() < min(
        2 * sampled.reference_l1, 0.01 * exact.reference.abs().sum()
    )
