"""An MLflow experiment that many processes can open and write at once."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from typing import Self

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Experiment, ViewType
from mlflow.entities import Run as StoredRun

from bones.report.statistics.comparable import ComparableRuns
from bones.support.console import warn
from bones.support.errors import describe
from bones.support.files import locked
from bones.support.urls import without_password
from bones.tracking.migrate import (
    FORMAT_VERSION,
    IN_LATER_FORMAT,
    MAY_LACK_VERSION,
    UNKNOWN_VERSION,
    RunFields,
    migrate_run,
    require_readable,
)
from bones.tracking.store.agreement import contradicted_imports
from bones.tracking.store.artifacts import Artifacts
from bones.tracking.store.liveness import close_dead_runs, liveness_lock, unfinished_imports
from bones.tracking.store.location import is_read_only, sqlite_path, tracking_uri
from bones.tracking.store.moved import gather_artifacts
from bones.tracking.store.opening import (
    check_artifact_location,
    create_experiment,
    find_experiment,
    lock_path,
    store_errors,
)
from bones.tracking.store.run import Run
from bones.tracking.store.table import original_id, runs_table

_ANY_PROBLEM = "tags.problem_id != ''"
_QUICK_REFRESH_SECONDS = 0.25
_SECONDS_BETWEEN_SLOW_REFRESHES = 1800
_refresh_again_at: dict[tuple[str, str], float] = {}


class Store:
    """The named experiment at `MLFLOW_TRACKING_URI` or in ./mlflow.db. It is created if it does not exist.

    Runs are returned in the current format. An experiment that holds runs in a later format is refused.
    `folder` holds what jobs share outside MLflow: locks, checkpoints and results that are not yet logged.
    """

    def __init__(self, experiment: str) -> None:
        self.uri = tracking_uri()
        self.experiment_id = find_experiment(self.uri, experiment) or create_experiment(self.uri, experiment)
        self.client = MlflowClient(self.uri)
        self.artifacts = Artifacts(self.client)
        for run in self._search(IN_LATER_FORMAT, limit=1):
            subject = f"The experiment {experiment!r} in {without_password(self.uri)} has runs"
            require_readable(run.data.tags, subject)
        if (database := sqlite_path(self.uri)) and not is_read_only(self.uri):
            with store_errors(self.uri, "update the artifact paths in"):
                gather_artifacts(database, self.experiment_id)
        self._lock_path = lock_path(self.uri)
        self.folder = self._lock_path.with_name(f"{self._lock_path.name}.jobs")
        self._contradicted_problems: set[str] = set()

    @classmethod
    def existing(cls, experiment: str) -> Self | None:
        """Opens the experiment if it exists, and otherwise returns None without creating anything."""
        return cls(experiment) if find_experiment(tracking_uri(), experiment) else None

    def experiment(self) -> Experiment:
        """Returns MLflow's current record of the experiment."""
        with store_errors(self.uri, "open"):
            return self.client.get_experiment(self.experiment_id)

    def require_shared_artifacts(self) -> None:
        """Raises a `BonesError` if the store's other users would not find the artifacts of a new run."""
        check_artifact_location(self.uri, self.experiment(), is_writing=True)

    def writing(self) -> AbstractContextManager[None]:
        """Returns a context that raises a failure of the store as a `StoreError`."""
        return store_errors(self.uri, "write to")

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str], start_time: int | None = None) -> Iterator[Run]:
        """Yields a new run, which ends as FINISHED only if the block raises nothing."""
        with liveness_lock(self.folder) as liveness_tags:
            with self.writing():
                tags = {**tags, **liveness_tags, "format_version": FORMAT_VERSION}
                created = self.client.create_run(self.experiment_id, start_time, tags, name)
                run = Run(self.client, created.info.run_id)
            try:
                yield run
            except BaseException as error:
                with suppress(Exception):  # If the store failed, the first error reports it.
                    self.client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                    self.client.set_tag(run.id, "error", describe(error))
                raise
            with self.writing():
                self.client.set_terminated(run.id, "FINISHED")

    def close_as_failed(self, run_id: str, cause: str) -> None:
        """Marks a run whose process crashed as FAILED, even if another job has marked it as KILLED."""
        with self.writing():
            if self.client.get_run(run_id).info.status != "FINISHED":
                self.client.set_tag(run_id, "error", cause)
                self.client.set_terminated(run_id, "FAILED")

    def close_dead_runs(self) -> None:
        """Marks as KILLED the running runs whose process is gone, and deletes those of a killed import."""
        with self.writing():
            close_dead_runs(self.client, self.experiment_id, self.folder)

    def runs(self, problem_id: str | None = None, *conditions: str, limit: int | None = None) -> pd.DataFrame:
        """Returns `stored_runs` as a table, without the imported runs that contradict their problem."""
        return runs_table(self.agreeing(self.stored_runs(problem_id, *conditions, limit=limit)))

    def stored_runs(
        self, problem_id: str | None = None, *conditions: str, limit: int | None = None
    ) -> list[StoredRun]:
        """Returns the runs of one problem or of all, newest first, without those of an unfinished import.

        MLflow applies the `conditions` before the runs are migrated, so they cannot match what that adds.
        """
        problem = f"tags.problem_id = '{problem_id}'" if problem_id else _ANY_PROBLEM
        runs = self._without_unfinished_imports(self._search(problem, *conditions, limit=limit))
        search = cache(lambda condition: list(map(_fields, self._search(problem, condition))))
        for run in runs:
            self.artifacts.uris[run.info.run_id] = run.info.artifact_uri
            migrate_run(_fields(run), partial(self.artifacts.arrays, run.info.run_id), search)
        return runs

    def deleted_ids(self) -> set[str]:
        """Returns the `original_id` of each run that the user has deleted."""
        deleted = self._search(_ANY_PROBLEM, view=ViewType.DELETED_ONLY)
        return set(map(original_id, self._without_unfinished_imports(deleted)))

    def fill_unknown_versions(self, tags: Mapping[str, str], source_saved: int) -> None:
        """Records a job's `method_version` on the method's runs that lack one and had the same code.

        Those are the runs that started after the user's source files were last saved, at `source_saved`.
        """
        for run in self.stored_runs(tags["problem_id"], MAY_LACK_VERSION, *tag_filter(tags, "explainer")):
            own = run.data.tags
            is_unknown = (own["series"], own["method_version"]) == (tags["series"], UNKNOWN_VERSION)
            if is_unknown and "imported" not in own and source_saved <= run.info.start_time:
                with self.writing():
                    self.client.set_tag(run.info.run_id, "method_version", tags["method_version"])

    def agreeing(self, runs: list[StoredRun]) -> list[StoredRun]:
        """Removes the imported runs that contradict a later run of their problem, and warns once."""
        tags = {run.info.run_id: run.data.tags for run in runs}
        imports = {run_id: own.get("process", run_id) for run_id, own in tags.items() if "imported" in own}
        if not imports:
            return runs
        contradicted = contradicted_imports(runs_table(runs), imports, self.artifacts.arrays)
        for problem_id in sorted(set(contradicted["problem_id"]) - self._contradicted_problems):
            warn(f"imported runs of the problem {problem_id} are left out: their reference or shape differs.")
            self._contradicted_problems.add(problem_id)
        return [run for index, run in enumerate(runs) if index not in contradicted.index]

    def refresh_scores(self, problem_id: str) -> pd.DataFrame:
        """Rewrites the outdated P-scores of a problem's runs, and returns the runs."""
        with locked(self._lock_path), self.writing():
            for run_id, scores in self._outdated_p_scores(runs := self.runs(problem_id)).items():
                Run(self.client, run_id).log_metrics(scores)
        return runs

    def refresh_scores_if_due(self, problem_id: str) -> None:
        """Calls `refresh_scores` after a job, but only rarely if there are so many runs that it is slow."""
        if (started := time.monotonic()) >= _refresh_again_at.get((self.uri, problem_id), 0):
            self.refresh_scores(problem_id)
            if time.monotonic() - started > _QUICK_REFRESH_SECONDS:
                _refresh_again_at[self.uri, problem_id] = started + _SECONDS_BETWEEN_SLOW_REFRESHES

    def repair_scores(self, runs: pd.DataFrame) -> None:
        """Calls `refresh_scores` for each problem whose P-scores are outdated, as after a deletion."""
        for problem_id, own in runs.groupby("problem_id"):
            if self._outdated_p_scores(own):
                self.refresh_scores(str(problem_id))

    def _outdated_p_scores(self, runs: pd.DataFrame) -> dict[str, dict[str, float]]:
        return ComparableRuns(runs, self.artifacts.arrays).outdated_p_scores()

    def _search(
        self, *conditions: str, view: int = ViewType.ACTIVE_ONLY, limit: int | None = None
    ) -> list[StoredRun]:
        """Returns runs as they are stored, before migration."""
        search = partial(self.client.search_runs, [self.experiment_id], " and ".join(conditions), view)
        with store_errors(self.uri, "read"):
            if limit:
                return list(search(limit))
            runs = list(page := search())
            while page.token:
                runs += (page := search(page_token=page.token))
        return runs

    def _without_unfinished_imports(self, runs: list[StoredRun]) -> list[StoredRun]:
        if not any("imported" in run.data.tags for run in runs):
            return runs
        with store_errors(self.uri, "read"):
            unfinished = unfinished_imports(self.client, self.experiment_id)
        return [run for run in runs if run.data.tags.get("process") not in unfinished]


def tag_filter(tags: Mapping[str, str], key: str) -> list[str]:
    """Returns the MLflow condition that a tag has this value, or none if MLflow's syntax cannot quote it."""
    return [] if set("'\"\\") & set(tags[key]) else [f"tags.{key} = '{tags[key]}'"]


def _fields(run: StoredRun) -> RunFields:
    return RunFields(run.info.start_time, run.data.tags, run.data.params, run.data.metrics)
