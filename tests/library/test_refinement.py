"""A sampled reference in the library, on games of 40 players whose Shapley values have a closed form."""

import numpy as np
import pytest
import torch

import bones
from bones.library import refinement
from tests.helpers.common import rng

PLAYERS = 40
TEAMS = np.array([rng().permutation(PLAYERS)[start : start + 4] for start in range(0, 36, 3)])
TRUE = np.bincount(TEAMS.ravel(), minlength=PLAYERS) / 4


def unanimity(kept):
    return kept[:, TEAMS].all(2).sum(1).astype(float)


class Known(bones.Explainer):
    """Returns the true values with an error of this size in L1."""

    uses_budget = False

    def __init__(self, error):
        self.error = error

    def explain(self, task, x, target, rng):
        return torch.tensor(TRUE + self.error / PLAYERS * (-1) ** np.arange(PLAYERS)).expand(len(x), -1)


def test_a_competitor_that_is_better_than_the_first_reference_gets_its_true_scores(capsys):
    found = bones.compare_games([unanimity] * 2, PLAYERS, ["kernelshap"], budget=6000, metrics=["l1", "l2"])
    errors = found.explanations["kernelshap"].values.to_numpy() - TRUE
    assert found.scores["l1"].item() == pytest.approx(np.abs(errors).sum(1).mean(), rel=0.1)
    assert found.scores["l2"].item() == pytest.approx(np.square(errors).sum(1).mean(), rel=0.2)
    own_error = np.abs(found.reference.values.to_numpy() - TRUE).sum(1).mean()
    assert found.scores["reference_l1"].item() == pytest.approx(own_error, rel=0.4)
    assert "l1_is_bound" not in found.scores and "more model rows, of at most" in capsys.readouterr().err


def test_with_a_background_too():
    background = np.zeros((3, PLAYERS + 1))
    background[:, -1] = 1, 2, 3

    def model(rows):
        return unanimity(rows[:, :-1] > 0) + rows[:, -1]

    found = bones.compare(model, np.ones((2, PLAYERS + 1)), background, ["rowwise"], budget=2048)
    true_l1 = np.abs(found.explanations["rowwise"].array - [*TRUE, -1]).sum(1).mean()
    assert found.scores["l1"].item() == pytest.approx(true_l1, rel=0.1)


def test_past_the_cap_scores_are_bounds_without_an_order(capsys):
    played = []

    def game(kept):
        played.append(len(kept))
        return unanimity(kept)

    explainers = {"rough": Known(8), "near": Known(0.01), "true": Known(0)}
    found = bones.compare_games(game, PLAYERS, explainers, metrics=["l1", "nmse", "kendall"])
    scores = found.scores
    assert sum(played) <= 4096 + 32_768 + 100 and "only bounds" in capsys.readouterr().err
    assert found.ranks.to_dict() == {"near": 1, "true": 1, "rough": 3}
    assert scores["l1_is_bound"].tolist() == scores["kendall_is_bound"].tolist() == [True, True, False]
    assert scores.loc["near", "l1"] >= 0.01 and scores.loc["rough", "l1"] == pytest.approx(8, rel=0.05)
    shared = scores[["l1", "l1_median", "nmse", "kendall", "p_l1"]]
    assert shared.loc["near"].equals(shared.loc["true"])
    page = found._repr_html_()
    assert page.count(">≤") == 4 and page.count(">≥") == 2 and "raises the cap" in page
    assert "not resolved" in found.plot().axes[0].texts[0].get_text()


def test_a_reference_that_is_good_enough_is_left_alone(monkeypatch):
    monkeypatch.setattr(refinement, "_sampled_values", None)
    found = bones.compare_games(unanimity, PLAYERS, {"rough": Known(8)})
    assert found.reference.method == "sampled reference" and found.scores["reference_l1"].item() > 0


@pytest.mark.parametrize("explainers", [["exact", "kernelshap"], ["kernelshap"]])
def test_exact_values_replace_a_sampled_reference_where_they_ran_or_cost_little_more(explainers):
    def game(kept):
        return kept[:, :5].all(1) + np.tanh(kept @ np.arange(13.0) / 20)

    found = bones.compare_games(game, 13, explainers, budget=4000, reference="sampled")
    exact = bones.compare_games(game, 13, explainers, budget=4000)
    assert found.reference.method == "exact reference" and found.ranks.equals(exact.ranks)
    assert found.scores["l1"].tolist() == pytest.approx(exact.scores["l1"].tolist(), abs=1e-12)


@pytest.mark.parametrize("metric", ["l1", "l2", "nmse", "kendall", "exclusion_auc"])
def test_exact_methods_share_a_rank_and_keep_the_order_in_which_they_were_given(metric):
    explainers = {"rough": Known(8), "single": Known(1e-7), "double": Known(1e-16)}
    found = bones.compare_games(unanimity, PLAYERS, explainers, reference=TRUE, metrics=[metric])
    exact = found.ranks[["single", "double"]]
    assert exact.nunique() == 1 and [name for name in found.scores.index if name != "rough"] == [
        "single",
        "double",
    ]
    assert found.scores.filter(like="p_").drop("rough").eq(1).all(axis=None)


def test_beside_a_huge_base_value_an_estimate_does_not_pass_for_exact():
    explainers = {"rough": Known(1), "true": Known(0)}
    found = bones.compare_games(lambda kept: unanimity(kept) + 1.7e9, PLAYERS, explainers, reference=TRUE)
    assert found.ranks.to_dict() == {"true": 1, "rough": 2}
    assert found.scores["p_l1"].tolist() == [1, 0] and found.scores.loc["true", "kendall"] == 1


def test_a_float32_networks_rounding_does_not_rank_methods_that_play_every_coalition():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(12, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    network[2].bias.data += 17
    rows = rng().normal(size=(4, 12))
    found = bones.compare(network, rows[:3], rows[3:], ["exact", "kernelshap", "leverage_shap"], budget=4096)
    assert found.ranks.tolist() == found.scores["p_l2"].tolist() == [1, 1, 1]
