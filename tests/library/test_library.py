"""Tests the library, including failures that users of other tools have reported."""

import copy
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import bones
from bones import BonesError
from tests.helpers.common import ROOT, normal, perceptron, rng

X, BACKGROUND = rng(1).normal(size=(4, 3)), rng(2).normal(size=(20, 3))


def test_the_documented_example_runs_without_hydra_or_mlflow(tmp_path, empty_cache):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.DOTALL)[:1]
    script = f"import sys\nsys.modules.update(hydra=None, omegaconf=None, mlflow=None)\n{example}"
    script += "assert list(result.scores.index) == ['odd_gp', 'kernelshap', 'permutation'], result.scores\n"
    script += "assert abs(explanation.values.sum(axis=1) - explanation.full + explanation.empty).max() < 1e-9"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("explainer", ["exact", "kernelshap"])
def test_the_background_is_never_cut(explainer):
    background = np.stack([np.arange(101.0), np.zeros(101)], axis=1)
    found = bones.explain(lambda rows: rows[:, 0], [[80, 5]], background, explainer)
    assert found.empty.tolist() == [50] and found.values.to_numpy().tolist() == [pytest.approx([30, 0])]


@pytest.mark.parametrize("output", ["auto", "probability", "logit"])
def test_outputs_shaped_n_and_n_by_1_give_identical_results(output):
    flat, column = (
        bones.explain(lambda rows, s=s: (rows[:, 0] * rows[:, 1]).reshape(s), X, BACKGROUND, output=output)
        for s in (-1, (-1, 1))
    )
    assert flat.values.equals(column.values) and (flat.values["x0"] != 0).all()


def test_a_single_logit_is_the_second_classes():
    found = bones.explain(
        lambda rows: 3 * rows[:, 0], X, BACKGROUND, output="probability", target="predicted"
    )
    assert found.target.tolist() == (X[:, 0] > 0).tolist()
    assert found.full == pytest.approx(1 / (1 + np.exp(-3 * abs(X[:, 0]))))


@pytest.mark.parametrize("explainer", ["exact", "deepshap"])
def test_a_model_in_training_mode_gives_repeatable_values_and_comes_back_unchanged(explainer):
    model = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.5), nn.Linear(8, 2))
    model(torch.randn(50, 3) * 3 + 1)
    before = copy.deepcopy(model)
    first, again = (bones.explain(model, X, BACKGROUND, explainer) for _ in range(2))
    assert first.values.equals(again.values)
    torch.testing.assert_close(model.state_dict(), before.state_dict(), atol=0, rtol=0)
    assert all(each.training for each in model.modules()) and all(
        each.requires_grad for each in model.parameters()
    )
    logits = before.eval()(torch.tensor(np.concatenate([X, BACKGROUND])).float()).detach().numpy()
    totals = (logits[:4] - logits[4:].mean(0))[range(4), first.target]
    assert first.values.sum(axis=1).to_numpy() == pytest.approx(totals, abs=1e-5)


def test_a_function_that_hides_dropout_is_refused():
    with pytest.raises(BonesError, match="changes from call to call"):
        bones.explain(lambda rows: nn.Dropout()(torch.tensor(rows)), X, BACKGROUND)


@pytest.mark.parametrize("explainer", ["exact", "kernelshap", "monte_carlo"])
def test_nan_fails_with_a_message_even_if_only_a_mixed_row_gives_it(explainer):
    with pytest.raises(BonesError, match="returned NaN"):
        bones.explain(
            lambda rows: np.where(rows[:, 0] > rows[:, 1], np.nan, 1), [[1, 1]], [[0, 0]], explainer
        )


@pytest.mark.parametrize(
    "explainer", ["exact", "kernelshap", "permutation", "odd_gp", "deepshap", "gradient_shap"]
)
def test_no_axis_is_confused(explainer):
    """Class c depends on feature c + 1, and instance i is of class i + 1."""
    x = np.array([[1.0, 2, 30], [40, 5, 6], [7, 80, 9]])
    found = bones.explain(
        lambda rows: rows.roll(-1, 1), x, np.zeros((3, 3)), explainer, takes="tensor", returns="logits"
    )
    assert found.target.tolist() == [1, 2, 0]
    assert found.values.to_numpy() == pytest.approx(np.array([[0, 0, 30], [40, 0, 0], [0, 80, 0]]), abs=0.01)


@pytest.mark.parametrize("explainer", ["fastshap", "amortized", "fastshap_surrogate"])
def test_a_training_set_smaller_than_one_batch_still_trains(explainer):
    settings = {"steps": 150, "width": 32} | ({"surrogate_steps": 150} if "surrogate" in explainer else {})
    settings |= {"labelled_rows": 256} if explainer == "amortized" else {}
    rows = BACKGROUND[:6].copy()
    rows[0, 2] = np.nan
    found = bones.explain(lambda rows: 2 * rows[:, 0], rows, rows, explainer, settings=settings).values
    truth = 2 * (rows[:, 0] - rows[:, 0].mean())
    assert abs(found["x0"] - truth).sum() < (0.8 if "surrogate" in explainer else 0.1) * abs(truth).sum()


def test_a_frame_reaches_the_model_with_its_names_and_types():
    table = pd.DataFrame(
        {"n": [1, 2, 3], "kind": pd.Categorical(["b", "a", None], ["b", "a"]), "ok": [True, False, True]},
        index=[7, 8, 9],
    )

    def model(rows):
        assert rows.dtypes.equals(table.dtypes)
        return rows["n"] + 10 * (rows["kind"] == "a")

    found = bones.explain(model, table, table[["ok", "n", "kind"]], "exact").values
    assert found.loc[8].to_dict() == pytest.approx({"n": 0, "kind": 20 / 3, "ok": 0})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": 1.0}, r"x must have the shape \[rows, columns\]"),
        ({"background": BACKGROUND[:, :2]}, "background has 2 columns, and x has 3"),
        ({"explainer": "kernalshap"}, "Did you mean kernelshap"),
        ({"explainer": "deepshap"}, "looks inside a torch model"),
        ({"settings": {"stepz": 1}}, "stepz"),
        ({"target": 3}, "from 0 to 2"),
        ({"problem_seed": -1}, "problem_seed must be a whole number of at least 0"),
        ({"output": "logits"}, "Did you mean logit"),
        ({"explainer": "kernelshap", "budget": 2}, "too small"),
        ({"model": lambda rows: rows.T}, r"not \[rows\] or \[rows, classes\]"),
        ({"model": "model.pkl"}, "is no model"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(BonesError, match=message):
        bones.explain(**{"model": lambda rows: rows, "x": X, "background": BACKGROUND, "target": 0} | changes)


def test_only_the_problems_seed_moves_a_sampled_reference():
    wide = rng().normal(size=(4, 14))

    def compared(**seeds):
        return bones.compare(
            lambda rows: np.tanh(rows.sum(1)),
            wide[:2],
            wide[2:],
            ["permutation"],
            reference="sampled",
            **seeds,
        )

    usual, reseeded, moved = compared(), compared(seed=1), compared(problem_seed=1)
    assert usual.reference.values.equals(reseeded.reference.values)
    assert not usual.reference.values.equals(moved.reference.values)
    assert usual.explanations["permutation"].values.equals(moved.explanations["permutation"].values)
    assert not usual.explanations["permutation"].values.equals(reseeded.explanations["permutation"].values)


def test_two_exact_methods_tie_and_keep_the_order_of_null_players():
    network = perceptron(6, 16, 2).float()
    network[0].weight[:, 3:] = 0
    found = bones.compare(
        network, normal(20, 6), normal(9, 6, seed=1), ["exact", "kernelshap"], output="probability"
    )
    assert 0 < found.scores["l1"].max() < 1e-6
    assert found.scores[["p_l1", "p_l2", "kendall"]].to_numpy() == pytest.approx(1)


def wipe(holder, seen):
    """Zeroes every tensor reachable through attributes and containers, bypassing torch's checks."""
    if id(holder) in seen or isinstance(holder, type):
        return
    seen.add(id(holder))
    if isinstance(holder, torch.Tensor):
        holder.detach().numpy()[...] = 0
    elif isinstance(holder, list | tuple | dict):
        for each in holder.values() if isinstance(holder, dict) else holder:
            wipe(each, seen)
    else:
        wipe(getattr(holder, "__dict__", ()), seen)


@pytest.mark.parametrize("model", [perceptron(3, 8, 2), lambda rows: rows.prod(1)], ids=["fast", "general"])
def test_no_explainer_or_metric_changes_the_game_for_those_that_follow(model):
    class Vandal(bones.Explainer):
        def explain(self, task, x, target, rng):
            wipe([task, x, target], set())
            return x

    class Careless(bones.Metric):
        def score(self, estimate, problem):
            wipe(
                [estimate, problem.game, problem.curve_game, problem.x, problem.reference, problem.full],
                set(),
            )
            return problem.full

    others, metrics = {"exact": {}, "permutation": {}}, ["l1", "inclusion_auc"]
    clean = bones.compare(model, X, BACKGROUND, others, metrics=metrics)
    after = bones.compare(model, X, BACKGROUND, {"vandal": Vandal()} | others, metrics=[Careless(), *metrics])
    assert after.scores.loc[list(others), metrics].equals(clean.scores.loc[list(others), metrics])
    assert all(after.explanations[name].values.equals(clean.explanations[name].values) for name in others)
