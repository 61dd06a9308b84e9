import numpy as np
import pytest
import torch

from bones import BonesError, Estimate, Explainer
from bones.experiment.run import Skipped, run_experiment
from bones.metrics.distances import L1, Kendall
from tests.helpers.common import configured_problem


@pytest.fixture(scope="module")
def problem():
    return configured_problem("instances=10")


class Scripted(Explainer):
    def __init__(self, answer):
        self.answer = answer

    def explain(self, task, x, target, rng):
        return self.answer(task, x)


def run(problem, explainer, budget=8):
    return run_experiment(problem, explainer, {"l1": L1(), "kendall": Kendall()}, budget, seed=0)


def play(task, x, coalitions):
    task.game(x, torch.ones(len(x), coalitions, 6, dtype=torch.bool))
    return torch.zeros_like(x)


def test_each_phase_is_counted_apart_and_the_warm_up_is_free(problem):
    class Trained(Scripted):
        def fit(self, task, rng):
            task.blackbox(task.train[:7])

    metrics = run(problem, Trained(lambda task, x: play(task, x, 3))).metrics
    assert (metrics["train_model_rows"], metrics["inference_model_rows"]) == (7, 300)
    assert metrics["train_seconds"] > 0 and metrics["inference_seconds"] > 0


def test_zeros_are_scored_as_worked_out_by_hand(problem):
    metrics = run(problem, Scripted(lambda task, x: np.zeros(x.shape))).metrics
    assert metrics["l1"] == pytest.approx(problem.reference.abs().sum().item() / 10)
    assert metrics["efficiency_gap"] == pytest.approx(problem.reference.sum(1).abs().mean().item(), abs=1e-6)
    assert "kendall" not in metrics and metrics["kendall_undefined"] == 10
    assert metrics["train_seconds"] == 0


def test_an_undefined_instance_is_left_out_of_the_mean(problem):
    def answer(task, x):
        return problem.reference[: len(x)] * (torch.arange(len(x)) > 0)[:, None]

    metrics = run(problem, Scripted(answer)).metrics
    assert (metrics["kendall"], metrics["kendall_undefined"]) == (pytest.approx(1), 1)


def swallow_the_error(task, x):
    try:
        return play(task, x, 9)
    except BonesError:
        return torch.zeros_like(x)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda task, x: play(task, x, 9), "Scripted overspent budget=8"),
        (lambda task, x: task.blackbox(x.repeat(801, 1)), "Scripted overspent budget=8"),
        (lambda task, x: task.game.shapley_values(x), "Scripted overspent budget=8"),
        (swallow_the_error, "Scripted overspent budget=8"),
        (lambda task, x: x * torch.nan, "Scripted returned values that are NaN"),
        (lambda task, x: x.T, "Scripted returned values of shape"),
        (lambda task, x: None, "Scripted returned values of type NoneType"),
        (lambda task, x: Estimate(x, x[:, :2]), "Scripted returned standard errors of shape"),
    ],
)
def test_a_faulty_explainer_fails_by_name(problem, answer, message):
    with pytest.raises(BonesError, match=message):
        run(problem, Scripted(answer))


def test_a_task_that_is_kept_from_fit_is_metered_all_the_same(problem):
    class Keeping(Scripted):
        def fit(self, task, rng):
            self.answer = lambda _, x: play(task, x, 3)

    metrics = run(problem, Keeping(None)).metrics
    assert (metrics["train_model_rows"], metrics["inference_model_rows"]) == (0, 300)
    with pytest.raises(BonesError, match="overspent"):
        run(problem, Keeping(None), budget=2)


def test_the_whole_budget_may_be_spent(problem):
    assert run(problem, Scripted(lambda task, x: play(task, x, 8))).metrics["inference_model_rows"] == 800


def test_an_explainer_cannot_change_the_problems_rows(problem):
    rows = (problem.x, problem.plan.background, problem.plan.dataset.train.x)
    before = [each.clone() for each in rows]
    run(problem, Scripted(lambda task, x: (task.background.zero_(), task.train.zero_(), x.zero_())[-1]))
    assert all(map(torch.equal, before, rows))


def test_an_explainer_may_decline(problem):
    class Declining(Scripted):
        def unsupported(self, task):
            return "needs a tree"

    assert run(problem, Declining(None)) == Skipped("needs a tree")
