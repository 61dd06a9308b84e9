"""What a run says about its job, before there is any result."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from omegaconf import OmegaConf

from bones.explainers.base import Explainer
from bones.job.keys import flattened
from bones.job.provenance import provenance
from bones.problem.problem import Problem
from bones.runtime import device_name, processor_name
from bones.tracking.record import Record


@dataclass(frozen=True)
class Launch:
    """How the job was started: each group's option, the sweep's name, and Hydra's launcher.

    Among `workers` jobs that run side by side on one machine, this one has the `slot`.
    """

    options: Mapping[str, str]
    sweep: str
    launcher: str
    workers: int | None = None
    slot: int | None = None


def own_name(group: str, settings: Mapping[str, Any], launch: Launch) -> str:
    """A user's file is known by its own name, and anything else by its option's."""
    is_own = launch.options[group] in ("csv", "image_folder", "file", "timm") and "path" in settings[group]
    return Path(str(settings[group]["path"])).expanduser().resolve().name if is_own else launch.options[group]


def new_record(
    name: str, method: str, explainer: Explainer, problem: Problem, settings: dict[str, Any], launch: Launch
) -> Record:
    plan, dataset = problem.plan, problem.plan.dataset
    data, model = (own_name(group, settings, launch) for group in ("dataset", "blackbox"))
    model = " ".join([model, *problem.blackbox.traits.values()])
    grid = f"{plan.regions.side} x {plan.regions.side} regions, " if plan.regions else ""
    tags = {group: launch.options[group] for group in ("dataset", "blackbox", "explainer")} | {
        "problem_id": problem.id,
        "problem": (
            f"{data}: {model}, {grid}{plan.game.removal} removal, "
            f"{plan.game.output}, {len(problem.x)} instances, problem_seed={plan.seed}"
        ),
        "data": data,
        "modality": "image" if plan.regions else "table",
        "method": method,
        "family": explainer.family,
        "estimand": explainer.estimand,
        "sweep": launch.sweep,
    }
    params = flattened(settings) | {
        "train_size": len(dataset.train),
        "validation_size": len(dataset.validation),
        "players": len(plan.players),
        "reference_kind": plan.reference_mode,
        "device": device_name(problem.x.device),
        "processor": processor_name(),
        "threads": torch.get_num_threads(),
        "launcher": launch.launcher,
        **problem.blackbox.traits,
    }
    files = {"config.yaml": OmegaConf.to_yaml(settings).encode()}
    if inferred := getattr(dataset, "inferred", None):
        params |= {f"inferred.{key}": value for key, value in inferred.items() if key != "columns"}
        files["inferred.yaml"] = yaml.safe_dump(inferred, allow_unicode=True, sort_keys=False).encode()
    texts = {key: str(value) for key, value in params.items()}
    return Record(name, tags | provenance(), texts, (data, dataset.digest, dataset.source), files)
