"""The shipped problems: their ids, their truth, and what happens where they do not hold."""

import os
import subprocess
import sys
from dataclasses import replace

import lightgbm
import numpy as np
import pytest
import shap
import yaml

from bones.suite.definition import load_suite, suite_folder
from bones.suite.problems import frozen_problem, frozen_spec
from bones.support.errors import BonesError
from tests.helpers.common import ROOT, configured_spec, marginal_shapley, table_shapley

SUITE = load_suite(1)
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


def problem_of(name, **changes):
    frozen = SUITE.problems[name]
    frozen = replace(frozen, tensors=frozen.tensors | changes)
    usual = configured_spec("+experiment=suite", f"dataset={name}")
    return frozen_problem(frozen, frozen_spec(frozen.tensors, usual))


def test_version_1_never_changes():
    assert {name: problem.id for name, problem in SUITE.problems.items()} == IDS
    assert (SUITE.budgets, SUITE.seeds, SUITE.anchor) == (("4d", "8d", "32d"), (0, 1, 2), "kernelshap")


def test_the_experiment_sweeps_the_whole_suite():
    experiment = yaml.safe_load((ROOT / "conf/experiment/suite.yaml").read_text())
    suite, swept = load_suite(experiment["suite"]), experiment["hydra"]["sweeper"]["params"]
    wanted = {"dataset": suite.problems, "budget": suite.budgets, "seed": map(str, suite.seeds)}
    assert swept == {key: ",".join(values) for key, values in wanted.items()}


def test_the_files_are_small_and_hold_neither_pickles_nor_rows():
    files = [path for path in suite_folder(1).rglob("*") if path.is_file()]
    assert {path.suffix for path in files} == {".json", ".safetensors"}
    assert sum(path.stat().st_size for path in files) < 10_000_000
    names = {name.partition(".")[0] for problem in SUITE.problems.values() for name in problem.tensors}
    assert names == {"model", "order", "target", "reference", "empty", "full"}


@pytest.mark.parametrize(
    "name", [name if name in GENERATED else pytest.param(name, marks=pytest.mark.real_data) for name in IDS]
)
def test_each_problem_holds_here_and_its_values_add_up(name):
    problem = problem_of(name)
    assert problem.id == IDS[name] and problem.plan.reference_mode == "exact"
    total = problem.full - problem.empty
    np.testing.assert_allclose(problem.reference.sum(1), total, atol=1e-5 * total.abs().max())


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
