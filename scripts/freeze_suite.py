"""Trains and freezes the problems of a new version of the suite, as conf/experiment/suite.yaml lists them.

    python scripts/freeze_suite.py

A version that exists is never frozen again: results on it would no longer compare.
"""

import json
import sys
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import yaml
from torch import Tensor

from bones.cli.config.components import problem_spec
from bones.cli.config.folders import compose_config
from bones.cli.config.settings import flattened, job_settings, resolve_config
from bones.modalities.table.dataset import BuiltInTable
from bones.problem.plan import ProblemSpec
from bones.problem.problem import build_problem
from bones.suite.definition import MANIFEST, suite_folder
from bones.suite.problems import MODEL_PREFIX, frozen_spec
from bones.support.discovery import BUILT_IN
from bones.support.runtime import CPU, stream
from bones.support.tensor_files import write_tensors

ANCHOR = "kernelshap"
# Samplers are slow on the wide problems, and odd_gp was tuned on the stored games after each family's tenth.
INSTANCES = {"monks": 20, "wbc": 20, "census": 20, "magic": 20, "credit": 20}
OTHER_INSTANCES = 10
OF_THE_PROBLEM = ("dataset.", "blackbox.", "game.", "reference.", "instances", "problem_seed")


def table_parts(usual: ProblemSpec, instances: int) -> dict[str, Tensor]:
    """Returns the order of a table's rows, its trained model, and the classes that it predicts."""
    assert isinstance(usual.source, BuiltInTable)
    order = stream(usual.seed, "split").permutation(len(usual.source.read()[1]))
    dataset = usual.source.shuffled(lambda rows: order)
    recipe: Any = usual.blackbox
    model = recipe.trained(dataset, usual.seed)
    target = recipe.restored(model, dataset).predicted_classes(dataset.validation.x[:instances])
    named = {MODEL_PREFIX + name: tensor for name, tensor in model.items()}
    return named | {"order": torch.from_numpy(order.astype(np.int32)), "target": target}


def freeze(name: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Returns the manifest's entry for the problem on that dataset, and its tensors."""
    config = resolve_config(compose_config(["+experiment=suite", f"dataset={name}"], None))
    usual, instances = problem_spec(job_settings(config), CPU), INSTANCES.get(name, OTHER_INSTANCES)
    tensors = {"target": torch.zeros(instances, dtype=torch.long)}
    if isinstance(usual.source, BuiltInTable):
        tensors = table_parts(usual, instances)
    problem = build_problem(replace(frozen_spec(tensors, usual), use_cache=False))
    assert problem.reference is not None
    tensors |= {"reference": problem.reference, "empty": problem.empty, "full": problem.full}
    settings = {key: value for key, value in flattened(config).items() if key.startswith(OF_THE_PROBLEM)}
    settings.pop("dataset.url", None)  # A mirror will do, since the files have checksums.
    settled = flattened({"game": problem.plan.settled_game()}) | {"instances": instances}
    settled = {key: value for key, value in settled.items() if value != settings[key]}
    about = {"settings": settings, "settled": settled | {"reference.mode": "exact"}}
    return about | {"components": problem.game.components}, tensors


def main() -> None:
    experiment = yaml.safe_load((BUILT_IN / "experiment" / "suite.yaml").read_text(encoding="utf-8"))
    swept = {key: values.split(",") for key, values in experiment["hydra"]["sweeper"]["params"].items()}
    if ((folder := suite_folder(experiment["suite"])) / MANIFEST).exists():
        sys.exit(f"Suite {experiment['suite']} is frozen. Raise suite in conf/experiment/suite.yaml first.")
    (folder / "problems").mkdir(parents=True, exist_ok=True)
    problems = {}
    for name in swept["dataset"]:
        print(name, flush=True)
        problems[name], tensors = freeze(name)
        write_tensors(folder / "problems" / f"{name}.safetensors", tensors)
    manifest = {"budgets": swept["budget"], "seeds": list(map(int, swept["seed"])), "anchor": ANCHOR}
    text = json.dumps(manifest | {"problems": problems}, indent=1)
    (folder / MANIFEST).write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
