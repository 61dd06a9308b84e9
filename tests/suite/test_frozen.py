"""The shipped problems: their ids, their truth, and what happens where they do not hold."""

import os
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import shap
import torch

from bones.games.index import Index
from bones.problem.problem import without_reference
from bones.suite.problems import frozen_problem, frozen_spec
from bones.suite.tracks import FOLDER, all_tracks, chosen_tracks
from bones.support.errors import BonesError
from bones.support.tensor_files import digest
from tests.helpers.common import ROOT, configured_spec, marginal_shapley, table_shapley
from tests.helpers.indices import by_definition

(SUITE,) = chosen_tracks(1)
TRACKS = {track.name: track for track in all_tracks() if track.version == 2}
IDS = {
    "monks": "6980a73062eed2d3",
    "wbc": "45f6b40d5143036c",
    "census": "1bbbff345a536416",
    "magic": "b518e18f64fbbc43",
    "credit": "00fbd13850a01020",
    "cancer": "2a840ad75f284406",
    "correlated": "e626f2844744c38f",
    "communities": "91745f5c81a02766",
    "sentiment_game": "d38b2b904a6527c8",
    "vit_game": "adc03fe3416668ce",
    "valuation_game": "2f32cabfb0220ac9",
    "unanimity": "4d29fe17bdfe723b",
}
GENERATED = ("monks", "cancer", "correlated", "unanimity")


def problem_of(name, track=SUITE, **changes):
    frozen = track.problems[name]
    frozen = replace(frozen, tensors=frozen.tensors | changes)
    usual = configured_spec("+experiment=suite", f"dataset={name}", *track.definitions[name].overrides)
    return frozen_problem(frozen, frozen_spec(frozen.tensors, usual))


def test_version_1_never_changes():
    assert {name: problem.id for name, problem in SUITE.problems.items()} == IDS
    assert (SUITE.budgets, SUITE.seeds, SUITE.anchor) == (("4d", "8d", "32d"), (0, 1, 2), "kernelshap")


def test_version_2_never_changes_and_no_two_tracks_share_a_problem_id():
    ids = {name: [problem.id for problem in track.problems.values()] for name, track in TRACKS.items()}
    found = {
        name: digest([each.budgets, each.seeds, each.anchor, ids[name]]) for name, each in TRACKS.items()
    }
    assert found == {
        "games": "f06985577682b07a",
        "tables": "29c8a7e4f2596dcb",
        "neural": "7cb3b7d07ef25ec2",
        "interactions": "08beeb165a676bcc",
        "prompts": "dc1ff4ee7bede22e",
        "conditional": "a86502b9ec4cc1fc",
    }
    every = [*IDS.values(), *(one for each in ids.values() for one in each)]
    assert len(set(every)) == len(every)


def test_games_have_no_background_to_split_and_monks_is_in_no_track():
    assert {problem.components for problem in TRACKS["games"].problems.values()} == {1}
    assert not any("monks" in track.definitions for track in TRACKS.values())


def test_the_values_of_a_wide_game_are_those_of_shap():
    problem, text = problem_of("cancer", TRACKS["games"]), SUITE.problems["cancer"].tensors["model.text"]
    booster = lightgbm.Booster(model_str=text.numpy().tobytes().decode())
    peer = shap.TreeExplainer(booster, problem.plan.background.numpy(), feature_perturbation="interventional")
    sign = 2 * problem.target[:, None].numpy() - 1
    np.testing.assert_allclose(problem.reference, sign * peer.shap_values(problem.x.numpy()), atol=1e-5)


@pytest.mark.real_data
@pytest.mark.parametrize("name", ["census", "magic", "credit"])
def test_no_scored_row_of_the_neural_track_is_a_training_row(name):
    usual = configured_spec("+experiment=suite", f"dataset={name}")
    plan = frozen_spec(TRACKS["neural"].problems[name].tensors, usual, TRACKS["neural"]).plan
    assert not (plan.x[:, None] == plan.train).all(2).any()


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("name", ["reviews", "imagenette"])
def test_a_live_model_gives_the_shipped_outputs_on_instances_that_are_not_for_training(name):
    track = TRACKS["neural"]
    frozen, overrides = track.problems[name], track.definitions[name].overrides
    usual = configured_spec("+experiment=suite", f"dataset={name}", *overrides)
    problem = without_reference(frozen_spec(frozen.tensors, usual))
    for end in ("empty", "full"):
        np.testing.assert_allclose(getattr(problem, end), frozen.tensors[end], atol=1e-4)
    np.testing.assert_allclose(frozen.reference.sum(1), problem.full - problem.empty, atol=1e-4)
    assert torch.equal(problem.target, frozen.tensors["target"])
    if name == "reviews":
        assert not set(problem.plan.spans()) & {text.spans for text in problem.plan.train.texts}


def test_the_files_are_small_and_hold_neither_pickles_nor_rows():
    files = [path for path in FOLDER.glob("v*/**/*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors", ".yaml"}
    assert sum(path.stat().st_size for path in files) < 10_000_000
    problems = [problem for track in all_tracks() for problem in track.problems.values()]
    names = {name.partition(".")[0] for problem in problems for name in problem.tensors}
    assert names == {"model", "order", "target", "reference", "empty", "full"}


@pytest.mark.parametrize(
    "name", [name if name in GENERATED else pytest.param(name, marks=pytest.mark.real_data) for name in IDS]
)
def test_each_problem_holds_here_and_its_values_add_up(name):
    problem = problem_of(name)
    assert problem.id == IDS[name] and problem.plan.reference_mode == "exact"
    total = problem.full - problem.empty
    np.testing.assert_allclose(problem.reference.sum(1), total, atol=1e-5 * total.abs().max())


@pytest.mark.real_data
def test_the_interactions_track_scores_the_pairs_of_the_definition():
    frozen, problem = (
        TRACKS["interactions"].problems["selection_game"],
        problem_of("selection_game", TRACKS["interactions"]),
    )
    truth = by_definition(problem.game.tables[9], Index("k-sii", 2))
    np.testing.assert_allclose(problem.reference[9], truth, atol=1e-9)
    np.testing.assert_allclose(frozen.reference[9], truth[12:], atol=1e-9)
    assert frozen.coalitions("32d") == 32 * 12


def test_a_track_of_shapley_values_refuses_another_index():
    frozen = TRACKS["games"].problems["unanimity"]
    with pytest.raises(BonesError, match=r"game\.index is shapley, not k-sii"):
        frozen.refuse_changes({**frozen.settings, "game.index": "k-sii"})


def test_the_values_of_monks_are_those_of_the_definition():
    problem = problem_of("monks")
    values = marginal_shapley(problem.blackbox.model("probability"), problem.x, problem.plan.background)
    np.testing.assert_allclose(problem.reference, values[range(20), :, problem.target], atol=1e-6)


def test_the_values_of_correlated_are_those_of_shap():
    problem, text = problem_of("correlated"), SUITE.problems["correlated"].tensors["model.text"]
    booster = lightgbm.Booster(model_str=text.numpy().tobytes().decode())
    peer = shap.TreeExplainer(booster, problem.plan.background.numpy(), feature_perturbation="interventional")
    np.testing.assert_allclose(problem.reference, peer.shap_values(problem.x.numpy()), atol=1e-5)


@pytest.mark.real_data
def test_the_values_of_a_stored_game_are_those_of_the_definition():
    problem = problem_of("sentiment_game")
    np.testing.assert_allclose(problem.reference[9], table_shapley(problem.game.tables[9]), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("reference", lambda values: values.roll(1, 1), "its exact values differ"),
        ("model.1.weight", lambda weights: weights * 1.01, "differ from the shipped ones"),
        ("order", lambda order: order.flip(0), "differ from the shipped ones"),
        ("order", lambda order: order[1:], "The table has 432 rows, and the suite's had 431"),
    ],
)
def test_a_problem_that_is_another_game_here_is_refused(name, change, message):
    with pytest.raises(BonesError, match=message):
        problem_of("monks", **{name: change(SUITE.problems["monks"].tensors[name])})


@pytest.mark.slow
def test_another_instruction_set_gives_the_same_ids_and_trains_nothing(tmp_path):
    script = (
        "import sys; from tests.suite.test_frozen import *\n"
        "print(*(problem_of(name).id for name in GENERATED), 'pytorch_lightning' in sys.modules)"
    )
    plain = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41", "BONES_CACHE": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | plain, cwd=ROOT, capture_output=True, text=True
    )
    assert done.stdout.split() == [*(IDS[name] for name in GENERATED), "False"], done.stderr
    assert not (tmp_path / "blackbox").exists()
