"""Every modality and every explainer on a GPU, against the same on the CPU."""

import pytest
import torch
from torch.testing import assert_close

from bones.cli.config.components import build_explainer, build_metric
from bones.experiment.run import Skipped, run_experiment
from bones.explainers.neural.sampler.explainer import NeuralSampler
from bones.problem.problem import build_problem
from bones.support.runtime import CPU
from tests.helpers.common import EXPLAINERS, configured_spec, settings
from tests.helpers.pictures import SMALL_RESNET, TINY_VIT

pytestmark = pytest.mark.slow

TABLE = ("dataset=monks", "instances=3", "game.background=5")
PROBLEMS = {
    "perceptron": TABLE,
    "groups": (*TABLE, "game.output=logit", "+game.groups={pair:[holding,has_tie]}"),
    "table surrogate": (*TABLE, "game.removal=surrogate", "game.surrogate_steps=5"),
    "conditional": (*TABLE, "game.removal=conditional"),
    "known": (
        "dataset=gaussian",
        "dataset.columns=5",
        *TABLE[1:],
        "game.removal=conditional",
        "game.conditional=known",
    ),
    "trees": (*TABLE, "blackbox=gbt", "game.output=margin"),
    "plain game": ("dataset=unanimity", "dataset.players=6", "instances=2"),
    "dropped tokens": (*TINY_VIT, "game.grid=2"),
    "covered pixels": (*SMALL_RESNET, "game.grid=2"),
    "image surrogate": (*TINY_VIT, "game.grid=2", "game.removal=surrogate", "game.surrogate_steps=2"),
    "masked words": ("instances=3", "game.removal=mask"),
    "deleted words": ("instances=3", "game.removal=delete"),
}
BRIEF = {"steps": 3, "surrogate_steps": 3, "batch_size": 8, "labelled_rows": 16, "labelled_images": 8}
BRIEF["labelled_texts"] = 20
METRICS = "metric=[l1,l2,kendall,nmse,spearman,precision_at_k,coverage,inclusion_auc,exclusion_auc]"


def test_the_gpu_refuses_to_mix_with_the_cpu(gpu):
    with pytest.raises(RuntimeError):
        torch.ones(2, device=gpu) + torch.ones(2)
    with pytest.raises(TypeError):
        torch.ones(2).to(gpu)[:1].numpy()


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_gpu_gives_what_the_cpu_does(name, squares, tiny_text, gpu, untrained_encoder, empty_cache):
    data = tiny_text if "words" in name else squares if "blackbox.size=24" in PROBLEMS[name] else ()
    overrides = (*data, *PROBLEMS[name], METRICS)
    spec = configured_spec(*overrides, device=gpu)
    there = build_problem(spec)  # This trains on the GPU, and the CPU then gets the same weights.
    for entry in (empty_cache / "reference").glob("*.safetensors"):
        entry.unlink()
    here = build_problem(configured_spec(*overrides))
    assert there.x.is_cuda and there.id == here.id
    assert_close(there.reference, here.reference, atol=1e-5, rtol=1e-5)

    metrics = {key: build_metric(key, section)[0] for key, section in settings(*overrides)["metric"].items()}
    ran = 0
    for option in EXPLAINERS:
        section = settings(*overrides, f"explainer={option}")["explainer"]
        section |= {key: value for key, value in BRIEF.items() if section.get(key)}
        first, second, on_cpu = (
            run_experiment(problem, build_explainer(section), metrics, 32, seed=0)
            for problem in (there, there, here)
        )
        if isinstance(on_cpu, Skipped):
            assert first == on_cpu, option
            continue
        ran += 1
        assert first.arrays(there).keys() == on_cpu.arrays(here).keys(), option
        assert torch.equal(first.estimate.values, second.estimate.values), option
        if "steps" not in section and option not in (
            "odd_gp",
            "neural_sampler",
        ):  # Fitting amplifies rounding.
            assert_close(first.estimate.values, on_cpu.estimate.values, atol=1e-3, rtol=1e-3, msg=option)
    assert ran >= 10


@pytest.mark.parametrize(
    ("name", "index"),
    [("groups", "k-sii"), ("trees", "fbii"), ("plain game", "stii"), ("covered pixels", "sii")],
)
def test_the_gpu_gives_the_cpus_interactions(name, index, squares, gpu, empty_cache):
    overrides = (*(squares if "pixels" in name else ()), *PROBLEMS[name], f"game.index={index}")
    there = build_problem(configured_spec(*overrides, device=gpu))
    for entry in (empty_cache / "reference").glob("*.safetensors"):
        entry.unlink()
    here = build_problem(configured_spec(*overrides))
    assert_close(there.reference, here.reference, atol=1e-5, rtol=1e-5)
    ran = set()
    for option in ("kernelshap_iq", "permutation", "kernel_banzhaf", "rowwise", "even_gp", "amortized"):
        section = settings(*overrides, f"explainer={option}")["explainer"]
        section |= {key: value for key, value in BRIEF.items() if section.get(key)}
        budget = min(2**here.game.players - 2, 40)
        first, on_cpu = (
            run_experiment(each, build_explainer(section), {}, budget, 0) for each in (there, here)
        )
        if not isinstance(on_cpu, Skipped):
            ran.add(option)
            assert first.estimate.values.shape == here.reference.shape
            if option not in ("even_gp", "amortized"):
                assert_close(first.estimate.values, on_cpu.estimate.values, atol=1e-3, rtol=1e-3, msg=option)
    assert "even_gp" in ran and len(ran) > 1


@pytest.mark.parametrize("tune", [False, True])
def test_the_neural_samplers_network_runs_on_the_gpu(gpu, empty_cache, tune):
    there, here = (build_problem(configured_spec(*PROBLEMS["trees"], device=each)) for each in (gpu, CPU))
    first, second = (
        run_experiment(problem, NeuralSampler(tune=tune, tune_games=4, tune_steps=2), {}, "4d", seed=0)
        for problem in (there, here)
    )
    assert_close(first.estimate.values, second.estimate.values, atol=1e-2, rtol=1e-2)
