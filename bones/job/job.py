"""One job: one problem, one explainer, one seed, one MLflow run."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import torch
from omegaconf import OmegaConf

from bones.console import say
from bones.errors import require_flag, require_whole
from bones.experiment import Skipped, measurable, run_experiment
from bones.job.components import build, build_explainer, method_name
from bones.job.keys import flattened
from bones.metrics.base import Metric
from bones.problem.plan import plan_problem
from bones.problem.problem import Problem, build_problem
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.report.plots.choice import run_figure
from bones.runtime import Hardware, device_name, keep_freed_memory, processor_name, stream, threads
from bones.tracking.artifacts import ARRAYS
from bones.tracking.store import Store


@dataclass(frozen=True)
class Launch:
    """How the job was started: each group's chosen option, the sweep's name and Hydra's launcher."""

    options: Mapping[str, str]
    sweep: str
    launcher: str


class Job:
    """Everything that can be refused is refused by the constructor, before any long work."""

    def __init__(self, settings: dict[str, Any], launch: Launch) -> None:
        self.settings, self.launch = settings, launch
        self.budget, self.seed = settings["budget"], settings["seed"]
        require_whole("budget", self.budget)
        require_whole("seed", self.seed, minimum=0)
        require_whole("problem_seed", settings["problem_seed"], minimum=0)
        require_flag("resume", settings["resume"])
        self.hardware = Hardware(**settings["hardware"])
        self.device = self.hardware.torch_device()
        game, reference = GameSettings(**settings["game"]), ReferenceSettings(**settings["reference"])

        loader = build("dataset", settings["dataset"])
        self.recipe = build("blackbox", settings["blackbox"])
        self.metrics: dict[str, Metric] = {
            name: build(f"metric.{name}", section) for name, section in settings["metric"].items()
        }
        self.explainer = build_explainer(settings["explainer"])
        self.method = method_name(
            launch.options["explainer"], settings["explainer"], self.explainer, self.budget
        )
        self.name = f"{launch.options['dataset']} {self.method} seed={self.seed}"

        dataset = loader.load(stream(settings["problem_seed"], "split"))
        self.plan = plan_problem(
            dataset,
            self.recipe,
            settings["instances"],
            game,
            reference,
            settings["problem_seed"],
            self.device,
        )
        settings["game"]["removal"] = self.plan.game.removal
        self.explainer.validate(self.plan.workload(self.budget))

    def run(self) -> str:
        """Returns the problem's id."""
        keep_freed_memory()
        store = Store(str(self.settings["tracking"]["experiment"]))
        with threads(self.hardware.threads):
            problem = build_problem(self.plan, self.recipe, self.device)
            if self.settings["resume"] and self._is_done(store, problem):
                say("  Already finished")
            else:
                self._record(store, problem)
        store.refresh_scores(problem.id)
        return problem.id

    def _is_done(self, store: Store, problem: Problem) -> bool:
        runs = store.runs(problem.id)
        same = runs[
            (runs["status"] == "FINISHED")
            & (runs["method"] == self.method)
            & (runs["seed"] == str(self.seed))
        ]
        wanted = measurable(self.metrics, problem)
        measured = all(
            same.reindex(columns=[name, f"{name}_undefined"]).notna().any(axis=None) for name in wanted
        )
        return len(same) > 0 and (measured or bool(same["skipped"].notna().any()))

    def _record(self, store: Store, problem: Problem) -> None:
        dataset = self.plan.dataset
        with store.start_run(self.name, self._tags(problem)) as run:
            run.log_params(flattened(self.settings) | self._facts() | dict(problem.blackbox.traits))
            run.log_dataset(self.launch.options["dataset"], dataset.digest, dataset.source)
            run.log_text("config.yaml", OmegaConf.to_yaml(self.settings))
            result = run_experiment(
                problem,
                self.explainer,
                self.metrics,
                self.budget,
                self.seed,
                log_curves=lambda step, curves: run.log_metrics(curves, step),
            )
            if isinstance(result, Skipped):
                say(f"  Skipped: {result.reason}")
                run.set_tag("skipped", result.reason)
            else:
                run.log_arrays(ARRAYS, arrays := result.arrays(problem))
                run.log_file("attributions.png", run_figure(arrays, self.method))
                run.log_metrics(result.metrics)

    def _tags(self, problem: Problem) -> dict[str, str]:
        options, game = self.launch.options, self.plan.game
        model = " ".join([options["blackbox"], *problem.blackbox.traits.values()])
        grid = f"{regions.side} x {regions.side} regions, " if (regions := self.plan.regions) else ""
        description = (
            f"{options['dataset']}: {model}, {grid}{game.removal} removal, {game.output}, "
            f"{len(problem.x)} instances, problem_seed={self.plan.seed}"
        )
        return {group: options[group] for group in ("dataset", "blackbox", "explainer")} | {
            "problem_id": problem.id,
            "problem": description,
            "modality": "image" if regions else "table",
            "method": self.method,
            "family": self.explainer.family,
            "estimand": self.explainer.estimand,
            "sweep": self.launch.sweep,
            "versions": ", ".join(f"{name} {version(name)}" for name in ("bones", "torch", "numpy")),
        }

    def _facts(self) -> dict[str, object]:
        return {
            "train_size": len(self.plan.dataset.train),
            "validation_size": len(self.plan.dataset.validation),
            "players": len(self.plan.players),
            "reference_kind": self.plan.reference_mode,
            "device": device_name(self.device),
            "processor": processor_name(),
            "threads": torch.get_num_threads(),
            "launcher": self.launch.launcher,
        }
