"""Runs one explainer on one problem with one seed, and records it as an MLflow run."""

import io
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from bones.cli.config.components import build_method, build_metric, problem_spec
from bones.cli.config.settings import job_settings
from bones.cli.launch.description import Launch, display_name, new_record
from bones.cli.launch.launchers import threads_per_worker
from bones.cli.launch.resume import can_reuse, is_finished
from bones.cli.launch.suite import chosen_problem, spec_with_data
from bones.cli.launch.worker import notify_parent
from bones.experiment.run import Skipped, measurable, run_experiment
from bones.explainers.base import Estimate
from bones.explainers.budget import Budget
from bones.metrics.orders import by_order
from bones.problem.problem import Problem, build_problem
from bones.report.metric_info import describe_scores
from bones.report.plots.selection import run_figure
from bones.suite.problems import frozen_problem, model_tensors
from bones.support.checkpoints import delete_checkpoints
from bones.support.console import say, time_limit, warn
from bones.support.errors import BonesError, describe, exit_as_error
from bones.support.files import locked
from bones.support.runtime import choose_device, keep_freed_memory, threads
from bones.support.tensor_files import digest
from bones.tracking.store.archive import ARRAYS, FIGURE, MODEL
from bones.tracking.store.model_page import NO_MODEL
from bones.tracking.store.run import Run, RunRecord
from bones.tracking.store.store import Store
from bones.tracking.store.table import timed_on


class Job:
    """One job. The constructor validates the configuration, so errors appear before any long computation."""

    def __init__(self, config: dict[str, Any], launch: Launch) -> None:
        self.config, self.launch = config, launch
        self.settings = settings = job_settings(config)
        budget = Budget.of(settings.budget)
        self.frozen, self.training_rows = None, None
        if settings.suite:
            track, self.frozen = chosen_problem(config, launch.options["dataset"])
            self.training_rows = track.definitions[self.frozen.name].training_rows or None
            config |= {"track": track.name} if track.name else {}
        elif settings.track:
            raise BonesError(f"track={settings.track} is a setting of +experiment=suite.")
        self.spec = problem_spec(settings, choose_device(settings.hardware.device, launch.slot))
        built = {name: build_metric(name, section) for name, section in settings.metric.items()}
        self.metrics = {name: metric for name, (metric, _) in built.items()}
        self.versions = {name: version for name, (_, version) in built.items()}
        self.method = build_method(launch.options["explainer"], settings.explainer, budget.asked)
        self.recipe = self.spec.blackbox
        if self.frozen:  # An explainer's refusal must happen in the run, so that the score counts it.
            self.spec = spec_with_data(self.frozen, self.spec, launch.sweep, track)
        else:
            self.method.explainer.validate(self.spec.plan.workload(budget.asked))
        # Slurm starts a job again with the same settings when it has been pre-empted.
        self.resume = settings.resume or os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        # The run records the values that `auto` resolved to.
        config["instances"] = len(self.spec.plan.x)
        config["game"] |= self.spec.plan.settled_game()
        self.name = f"{display_name('dataset', config, launch)} {self.method.label} seed={settings.seed}"

    def run(self) -> str:
        """Runs the job unless it is already finished, and returns the problem's id."""
        keep_freed_memory()
        store, workers = Store(str(self.settings.tracking.experiment)), self.launch.workers
        store.require_shared_artifacts()
        count = self.settings.hardware.threads or (threads_per_worker(workers) if workers else None)
        with threads(count), time_limit(self.settings.limits.expected_hours):
            problem = frozen_problem(self.frozen, self.spec) if self.frozen else build_problem(self.spec)
            infos = describe_scores(measurable(self.metrics, problem), problem)
            names = {column: each.name for column, each in by_order(self.metrics, problem.plan.terms).items()}
            infos = {
                column: replace(info, version=self.versions[names[column]]) for column, info in infos.items()
            }
            record = new_record(self.name, self.method, infos, problem, self.config, self.launch)
            key = [store.experiment_id, problem.id, self.method.label, self.settings.seed]
            with locked(
                path := store.folder / digest(key), "  Waiting for a job with the same method and seed"
            ):
                store.close_dead_runs()
                if self.method.source_saved:
                    store.fill_unknown_versions(record.tags, self.method.source_saved)
                if is_finished(store, record, self.settings.resume):
                    say("  Already finished")
                else:
                    self._record(store, problem, record, path)
        store.refresh_scores_if_due(problem.id)
        return problem.id

    def _record(self, store: Store, problem: Problem, record: RunRecord, path: Path) -> None:
        """Computes and logs the results. They are first saved to disk, in case the store or the job fails."""
        saved_path, progress = path.with_suffix(".zip"), path.with_suffix(".checkpoints")
        saved, is_saved = RunRecord.load(saved_path) if self.resume else None, False
        if saved and (is_saved := can_reuse(saved, record)):
            say("  Logging the results that were kept on disk")
            record, saved.tags["sweep"] = saved, self.launch.sweep
            if not self.settings.tracking.model:
                record.files = {
                    name: each for name, each in saved.files.items() if not name.startswith(f"{MODEL}/")
                }
        elif not self.resume:
            delete_checkpoints(progress)
        try:
            with store.start_run(record.name, record.tags) as run, exit_as_error():
                notify_parent(run_id=run.id)
                with store.writing():
                    run.log_setup(record)
                if not is_saved:
                    checkpoints = progress / digest([timed_on(record.params), self.method.version])
                    estimate = self._measure(problem, record, run, checkpoints)
                    explainer = self.method.explainer
                    is_trained = explainer.family == "neural" and not explainer.is_pretrained
                    if estimate is not None and is_trained and self.settings.tracking.model:
                        record.tags[NO_MODEL] = "The job was interrupted while it wrote the model."
                        is_saved = _save(record, saved_path)
                        self._add_model(problem, record, estimate)
                    is_saved |= _save(record, saved_path)
                with store.writing():
                    run.log_results(record)
        except BonesError as error:
            if not is_saved:
                raise
            advice = f"The results are kept in {saved_path}, and resume=true logs them."
            raise BonesError(f"{str(error).rstrip('.')}. {advice}") from error
        saved_path.unlink(missing_ok=True)
        delete_checkpoints(progress)

    def _measure(self, problem: Problem, record: RunRecord, run: Run, checkpoints: Path) -> Estimate | None:
        """Adds the results to the record, and returns the estimate unless the explainer was skipped."""

        def log_curves(step: int, curves: dict[str, float]) -> None:
            record.curves.append((step, {name: float(value) for name, value in curves.items()}))
            run.log_progress(record)

        explainer, budget, seed = self.method.explainer, self.method.budget, self.settings.seed
        result = run_experiment(
            problem, explainer, self.metrics, budget, seed, log_curves, checkpoints, self.training_rows
        )
        if isinstance(result, Skipped):
            say(f"  Skipped: {result.reason}")
            record.tags["skipped"] = result.reason
            return None
        arrays = result.arrays(problem)
        np.savez_compressed(packed := io.BytesIO(), allow_pickle=False, **arrays)
        figure = run_figure(record.tags["modality"], arrays, self.method.label)
        record.files |= {ARRAYS: packed.getvalue(), FIGURE: figure}
        timed = {} if problem.reference_seconds is None else {"reference_seconds": problem.reference_seconds}
        record.metrics = result.metrics | timed
        return result.estimate

    def _add_model(self, problem: Problem, record: RunRecord, estimate: Estimate) -> None:
        """Adds the trained explainer to the record, or the reason why not. It never fails the run."""
        from bones.cli.serving.run_model import run_model_files  # Most jobs need not import the library.

        weights = model_tensors(self.frozen.tensors) if self.frozen else None
        try:
            files = run_model_files(self.config, problem, self.method, estimate, self.recipe, weights)
        except Exception as error:
            record.tags[NO_MODEL] = describe(error)[:1000]
            say(f"  The run has no MLflow model. {record.tags[NO_MODEL]}")
        else:
            del record.tags[NO_MODEL]
            record.files |= {f"{MODEL}/{name}": content for name, content in files.items()}


def _save(record: RunRecord, path: Path) -> bool:
    try:
        record.save(path)
    except OSError as error:
        warn(f"cannot keep a copy of the results while they are logged: {describe(error)}")
        return False
    return True
