"""What a run says about its job, before there is any result."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import yaml
from omegaconf import OmegaConf

from bones.cli.config.settings import flattened
from bones.cli.launch.provenance import provenance
from bones.explainers.method import Method
from bones.problem.problem import Problem
from bones.report.measures import STORED_FIELDS, Measures
from bones.support.discovery import requires_path
from bones.support.runtime import device_name, processor_name
from bones.tracking.store.record import RunRecord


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


def display_name(group: str, config: Mapping[str, Any], launch: Launch) -> str:
    """A user's file is known by its own name, and anything else by its option's."""
    option, section = launch.options.get(group) or "none", config.get(group) or {}
    is_own = requires_path(group, option) and "path" in section
    return Path(str(section["path"])).expanduser().resolve().name if is_own else option


def new_record(
    name: str, method: Method, measures: Measures, problem: Problem, config: dict[str, Any], launch: Launch
) -> RunRecord:
    """The run's tags, params and files."""
    plan, source = problem.plan, problem.plan.source
    data, model = (display_name(group, config, launch) for group in ("dataset", "blackbox"))
    parts = [" ".join([model, *problem.blackbox.traits.values()])] if plan.spec.blackbox else []
    parts += [*plan.describe_game(), f"{len(problem.x)} instances", f"problem_seed={problem.seed}"]
    tags = {group: launch.options.get(group) or "none" for group in ("dataset", "blackbox", "explainer")} | {
        "problem_id": problem.id,
        "problem": f"{data}: {', '.join(parts)}",
        "data": data,
        "modality": source.modality,
        "method": method.label,
        "method_version": method.version,
        "family": method.explainer.family,
        "estimand": method.explainer.estimand,
        "sweep": launch.sweep,
    }
    tags |= {"source_saved": str(method.source_saved)} if method.source_saved else {}
    tags |= {"suite": str(config["suite"])} if config.get("suite") else {}
    for metric, measure in measures.items():
        tags[f"metric.{metric}"] = json.dumps({key: getattr(measure, key) for key in STORED_FIELDS})
    params = flattened(config) | plan.params() | {**problem.blackbox.traits, "launcher": launch.launcher}
    params |= {"device": device_name(problem.x.device), "processor": processor_name()}
    params |= {"budget": plan.workload(method.budget).budget, "budget_asked": method.budget}
    params["threads"] = torch.get_num_threads()
    files = {"config.yaml": OmegaConf.to_yaml(config).encode()}
    if source.inferred:
        params |= {f"inferred.{key}": value for key, value in source.inferred.items() if key != "columns"}
        files["inferred.yaml"] = yaml.safe_dump(source.inferred, allow_unicode=True, sort_keys=False).encode()
    texts = {key: str(value) for key, value in params.items()}
    return RunRecord(name, tags | provenance(), texts, (data, source.digest, source.url), files)
