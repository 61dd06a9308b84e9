"""One job: one problem, one explainer, one seed, one MLflow run."""

import io
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from bones.blackboxes.own.recipes import OwnModel
from bones.cache import digest
from bones.checkpoints import discard
from bones.console import say, warn
from bones.data.image_dataset import ImageDataset
from bones.errors import BonesError, describe, require_flag, require_whole
from bones.experiment import Skipped, measurable, run_experiment
from bones.files import locked
from bones.job.components import build, build_explainer, build_recipe, method_name
from bones.job.description import Launch, new_record, own_name
from bones.job.launchers import share_of_threads
from bones.metrics.base import Metric
from bones.problem.plan import Plan, plan_problem
from bones.problem.problem import Problem, build_problem
from bones.problem.settings import GameSettings, ReferenceSettings
from bones.report.plots.choice import run_figure
from bones.runtime import Hardware, keep_freed_memory, stream, threads
from bones.tracking.artifacts import ARRAYS
from bones.tracking.opening import StoreError
from bones.tracking.record import Record
from bones.tracking.run import Run
from bones.tracking.store import Store
from bones.tracking.table import timed_on


class Job:
    """Everything that can be refused is refused by the constructor, before any long work."""

    def __init__(self, settings: dict[str, Any], launch: Launch) -> None:
        self.settings, self.launch = settings, launch
        self.budget, self.seed = settings["budget"], settings["seed"]
        require_whole("budget", self.budget)
        require_whole("seed", self.seed, minimum=0)
        require_whole("problem_seed", settings["problem_seed"], minimum=0)
        require_flag("resume", settings["resume"])
        hardware = Hardware(settings["hardware"]["device"], settings["hardware"]["threads"])
        self.device = hardware.torch_device(launch.slot)
        self.threads = hardware.threads or (share_of_threads(launch.workers) if launch.workers else None)

        self.recipe = build_recipe(settings["blackbox"])
        self.metrics: dict[str, Metric] = {
            name: build(f"metric.{name}", section) for name, section in settings["metric"].items()
        }
        self.explainer = build_explainer(settings["explainer"])
        self.method = method_name(
            launch.options["explainer"], settings["explainer"], self.explainer, self.budget
        )
        self.plan = self._plan()
        self.explainer.validate(self.plan.workload(self.budget))
        self.name = f"{own_name('dataset', settings, launch)} {self.method} seed={self.seed}"

    def _plan(self) -> Plan:
        """Also writes what it settled into the settings, so that the run records values and not `auto`."""
        settings, seed = self.settings, self.settings["problem_seed"]
        game, reference = GameSettings(**settings["game"]), ReferenceSettings(**settings["reference"])
        dataset = build("dataset", settings["dataset"]).load(stream(seed, "split"))
        if isinstance(dataset, ImageDataset) and isinstance(self.recipe, OwnModel):
            self.recipe = self.recipe.for_images()
        plan = plan_problem(dataset, self.recipe, settings["instances"], game, reference, seed, self.device)
        settings["instances"] = len(plan.instances)
        settings["game"] |= {"removal": plan.game.removal, "output": plan.game.output}
        settings["game"]["background"] = game.background or len(plan.background)
        return plan

    def run(self) -> str:
        """Returns the problem's id."""
        keep_freed_memory()
        store = Store(str(self.settings["tracking"]["experiment"]))
        with threads(self.threads):
            problem = build_problem(self.plan, self.recipe, self.device)
            record = new_record(self.name, self.method, self.explainer, problem, self.settings, self.launch)
            own = store.folder / digest([store.experiment_id, problem.id, self.method, self.seed])
            with locked(own, "  Waiting for another job with the same method and seed"):
                store.close_dead_runs()
                if self._is_done(store, problem, timed_on(record.params)):
                    say("  Already finished")
                else:
                    self._record(store, problem, record, own)
        store.refresh_scores_in_passing(problem.id)
        return problem.id

    def _is_done(self, store: Store, problem: Problem, setup: str) -> bool:
        """By any command if resuming. Otherwise by this sweep, on the same set-up."""
        conditions = ["attributes.status = 'FINISHED'", f"params.seed = '{self.seed}'"]
        conditions += [] if self.settings["resume"] else [f"tags.sweep = '{self.launch.sweep}'"]
        conditions += [] if set("'\"\\") & set(self.method) else [f"tags.method = '{self.method}'"]
        runs = store.runs(problem.id, *conditions)
        same = runs[(runs["method"] == self.method) & (self.settings["resume"] | (runs["timed_on"] == setup))]
        return len(same) > 0 and self._suffice(same.dropna(axis=1, how="all").columns, problem)

    def _suffice(self, recorded: Collection[str], problem: Problem) -> bool:
        wanted = measurable(self.metrics, problem)
        return "skipped" in recorded or all(
            name in recorded or f"{name}_undefined" in recorded for name in wanted
        )

    def _record(self, store: Store, problem: Problem, record: Record, own: Path) -> None:
        """The results are on disk before they are logged, so they outlive a lost store and a killed job."""
        waiting, progress = own.with_suffix(".zip"), own.with_suffix(".checkpoints")
        kept = Record.load(waiting) if self.settings["resume"] else None
        if is_kept := bool(kept and self._suffice(kept.metrics, problem)):
            assert kept
            say("  Logging the results that were kept on disk")
            record, kept.tags["sweep"] = kept, self.launch.sweep
        elif not self.settings["resume"]:
            discard(progress)
        try:
            with store.start_run(record.name, record.tags) as run:
                with store.writing():
                    run.log_setup(record)
                if not is_kept:
                    self._measure(problem, record, run, progress / digest(timed_on(record.params)))
                    is_kept = _keep(record, waiting)
                with store.writing():
                    run.log_results(record)
        except StoreError as error:
            if not is_kept:
                raise
            raise BonesError(
                f"{error}. The results are kept in {waiting}, and resume=true logs them."
            ) from error
        waiting.unlink(missing_ok=True)
        discard(progress)

    def _measure(self, problem: Problem, record: Record, run: Run, checkpoints: Path) -> None:
        def log_curves(step: int, curves: dict[str, float]) -> None:
            record.curves.append((step, {name: float(value) for name, value in curves.items()}))
            run.log_progress(record)

        result = run_experiment(
            problem, self.explainer, self.metrics, self.budget, self.seed, log_curves, checkpoints
        )
        if isinstance(result, Skipped):
            say(f"  Skipped: {result.reason}")
            record.tags["skipped"] = result.reason
            return
        arrays = result.arrays(problem)
        np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **arrays)
        record.files |= {ARRAYS: packed.getvalue(), "attributions.png": run_figure(arrays, self.method)}
        record.metrics = result.metrics


def _keep(record: Record, path: Path) -> bool:
    try:
        record.save(path)
    except OSError as error:
        warn(f"cannot keep a copy of the results while they are logged: {describe(error)}")
        return False
    return True
