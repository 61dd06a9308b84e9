"""An MLflow experiment that many processes can open and write at once."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from typing import Self

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun
from mlflow.entities import ViewType

from bones.report.statistics.comparable import ComparableRuns
from bones.support.console import warn
from bones.support.errors import describe
from bones.support.files import locked
from bones.support.urls import without_password
from bones.tracking.store.agreement import contradicted_imports
from bones.tracking.store.artifacts import array_reader
from bones.tracking.store.liveness import close_dead_runs, liveness_lock
from bones.tracking.store.location import sqlite_path, tracking_uri
from bones.tracking.store.moved import gather_artifacts
from bones.tracking.store.opening import (
    check_artifact_location,
    create_experiment,
    find_experiment,
    lock_path,
    store_errors,
)
from bones.tracking.store.record import FORMAT_VERSION
from bones.tracking.store.run import Run
from bones.tracking.store.table import runs_table
from bones.tracking.store.unfinished_imports import discard_dead_imports, unfinished_imports

_QUICK_REFRESH_SECONDS = 0.25
_SECONDS_BETWEEN_SLOW_REFRESHES = 1800
_refresh_again_at: dict[tuple[str, str], float] = {}


class Store:
    """The experiment of that name at `MLFLOW_TRACKING_URI`, or in ./mlflow.db, created if need be.

    `folder` holds what its jobs share outside MLflow: locks, checkpoints and results not yet logged.
    """

    def __init__(self, experiment: str) -> None:
        self.uri = tracking_uri()
        self.experiment_id = find_experiment(self.uri, experiment) or create_experiment(self.uri, experiment)
        if database := sqlite_path(self.uri):
            with store_errors(self.uri, "follow the move of"):
                gather_artifacts(database, self.experiment_id)
        self.client = MlflowClient(self.uri)
        self._lock_path = lock_path(self.uri)
        self.folder = self._lock_path.with_name(f"{self._lock_path.name}.jobs")
        self._contradicted_problems: set[str] = set()

    @classmethod
    def existing(cls, experiment: str) -> Self | None:
        """Creates nothing."""
        return cls(experiment) if find_experiment(tracking_uri(), experiment) else None

    def require_shared_artifacts(self) -> None:
        """Refuses to add runs whose artifacts the store's other users would not find."""
        with store_errors(self.uri, "open"):
            experiment = self.client.get_experiment(self.experiment_id)
        check_artifact_location(self.uri, experiment, is_writing=True)

    def writing(self) -> AbstractContextManager[None]:
        """Inside, a failure of the store is raised as a `StoreError` that names it."""
        return store_errors(self.uri, "write to")

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str], start_time: int | None = None) -> Iterator[Run]:
        """A run that ends FINISHED only if the block does."""
        with liveness_lock(self.folder) as liveness_tags:
            with self.writing():
                tags = {**tags, **liveness_tags, "format_version": FORMAT_VERSION}
                created = self.client.create_run(self.experiment_id, start_time, tags, name)
                run = Run(self.client, created.info.run_id)
            try:
                yield run
            except BaseException as error:
                with suppress(Exception):  # If the store is what failed, the first error says so.
                    self.client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                    self.client.set_tag(run.id, "error", without_password(describe(error)))
                raise
            with self.writing():
                self.client.set_terminated(run.id, "FINISHED")

    def close_as_failed(self, run_id: str, cause: str) -> None:
        """For a run whose process crashed. Another job may have marked it as KILLED already."""
        with self.writing():
            if self.client.get_run(run_id).info.status != "FINISHED":
                self.client.set_tag(run_id, "error", cause)
                self.client.set_terminated(run_id, "FAILED")

    def close_dead_runs(self) -> None:
        """Marks as KILLED the running runs whose process is gone, and deletes those of a killed import."""
        with self.writing():
            discard_dead_imports(self.client, self.experiment_id, self.folder)
            close_dead_runs(self.client, self.experiment_id, self.folder)

    def runs(self, problem_id: str | None = None, *conditions: str) -> pd.DataFrame:
        """The runs of one problem, or of all, that meet MLflow's `conditions`."""
        return runs_table(self.agreeing(self.stored_runs(problem_id, *conditions)))

    def stored_runs(
        self, problem_id: str | None = None, *conditions: str, view: int = ViewType.ACTIVE_ONLY
    ) -> list[StoredRun]:
        """The same as MLflow returns them. Those of an import that has not finished are left out."""
        problem = f"tags.problem_id = '{problem_id}'" if problem_id else "tags.problem_id != ''"
        search = partial(self.client.search_runs, [self.experiment_id], " and ".join([problem, *conditions]))
        with store_errors(self.uri, "read"):
            found = list(page := search(view))
            while page.token:
                found += (page := search(view, page_token=page.token))
            if not any("imported" in run.data.tags for run in found):
                return found
            unfinished = unfinished_imports(self.client, self.experiment_id)
        return [run for run in found if run.data.tags.get("process") not in unfinished]

    def agreeing(self, runs: list[StoredRun]) -> list[StoredRun]:
        """Leaves out imported runs whose problem has since been built here, and is not what they played."""
        tags = {run.info.run_id: run.data.tags for run in runs}
        imports = {run_id: own.get("process", run_id) for run_id, own in tags.items() if "imported" in own}
        if not imports:
            return runs
        with array_reader(self.client, table := runs_table(runs)) as read:
            contradicted = contradicted_imports(table, imports, read)
        for problem_id in sorted(set(contradicted["problem_id"]) - self._contradicted_problems):
            warn(f"imported runs of the problem {problem_id} are left out: their reference or shape differs.")
            self._contradicted_problems.add(problem_id)
        return [run for place, run in enumerate(runs) if place not in contradicted.index]

    def refresh_scores(self, problem_id: str) -> pd.DataFrame:
        """Rewrites P wherever the problem's runs have moved it, and returns them."""
        with locked(self._lock_path), self.writing():
            for run_id, scores in self._outdated_p_scores(runs := self.runs(problem_id)).items():
                Run(self.client, run_id).log_metrics(scores)
        return runs

    def refresh_scores_if_due(self, problem_id: str) -> None:
        """The same after a job. With many runs it is slow and takes much memory, and is then done rarely."""
        if (started := time.monotonic()) >= _refresh_again_at.get((self.uri, problem_id), 0):
            self.refresh_scores(problem_id)
            if time.monotonic() - started > _QUICK_REFRESH_SECONDS:
                _refresh_again_at[self.uri, problem_id] = started + _SECONDS_BETWEEN_SLOW_REFRESHES

    def repair_scores(self, runs: pd.DataFrame) -> None:
        """The same for every problem among `runs` whose P is outdated, as it is once a run is deleted."""
        for problem_id, own in runs.groupby("problem_id"):
            if self._outdated_p_scores(own):
                self.refresh_scores(str(problem_id))

    def _outdated_p_scores(self, runs: pd.DataFrame) -> dict[str, dict[str, float]]:
        with array_reader(self.client, runs) as read:
            return ComparableRuns(runs, read).outdated_p_scores()
