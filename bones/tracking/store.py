"""An MLflow experiment that many processes can open and write at once."""

import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Self

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun

from bones.errors import describe
from bones.files import locked
from bones.report.scores import stale_scores
from bones.tracking.liveness import alive, close_dead_runs
from bones.tracking.location import tracking_uri
from bones.tracking.opening import create_experiment, find_experiment, guarded_path, store_errors
from bones.tracking.record import FORMAT_VERSION
from bones.tracking.run import Run
from bones.tracking.table import table_of

_QUICK_REFRESH_SECONDS = 0.25
_WORK_PER_REFRESH = 20
_refresh_again_at: dict[tuple[str, str], float] = {}


class Store:
    """The experiment of that name at `MLFLOW_TRACKING_URI`, or in ./mlflow.db, created if need be.

    `folder` holds what its jobs share outside MLflow: locks, checkpoints and results not yet logged.
    """

    def __init__(self, experiment: str) -> None:
        self.uri = tracking_uri()
        self.experiment_id = find_experiment(self.uri, experiment) or create_experiment(self.uri, experiment)
        self.client = MlflowClient(self.uri)
        self._guarded = guarded_path(self.uri)
        self.folder = self._guarded.with_name(f"{self._guarded.name}.jobs")

    @classmethod
    def existing(cls, experiment: str) -> Self | None:
        """Creates nothing."""
        return cls(experiment) if find_experiment(tracking_uri(), experiment) else None

    def writing(self) -> AbstractContextManager[None]:
        return store_errors(self.uri, "write to")

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str], start_time: int | None = None) -> Iterator[Run]:
        """A run that ends FINISHED only if the block does."""
        with alive(self.folder) as whereabouts:
            with self.writing():
                tags = {**tags, **whereabouts, "format_version": FORMAT_VERSION}
                run = Run(
                    self.client,
                    self.client.create_run(self.experiment_id, start_time, tags, name).info.run_id,
                )
            try:
                yield run
            except BaseException as error:
                with suppress(Exception):  # If the store is what failed, the first error says so.
                    self.client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                    run.set_tag("error", describe(error))
                raise
            with self.writing():
                self.client.set_terminated(run.id, "FINISHED")

    def close_dead_runs(self) -> None:
        with self.writing():
            close_dead_runs(self.client, self.experiment_id, self.folder)

    def runs(self, problem_id: str | None = None, *conditions: str) -> pd.DataFrame:
        """The runs of one problem, or of all, that meet MLflow's `conditions`."""
        problem = f"tags.problem_id = '{problem_id}'" if problem_id else "tags.problem_id != ''"
        chosen = " and ".join([problem, *conditions])
        found: list[StoredRun] = []
        token = None
        with store_errors(self.uri, "read"):
            while True:
                found += (page := self.client.search_runs([self.experiment_id], chosen, page_token=token))
                if not (token := page.token):
                    return table_of(found)

    def refresh_scores(self, problem_id: str) -> pd.DataFrame:
        """Rewrites P wherever the problem's runs have moved it, and returns them."""
        with locked(self._guarded), self.writing():
            for run_id, scores in stale_scores(runs := self.runs(problem_id)).items():
                Run(self.client, run_id).log_metrics(scores)
        return runs

    def refresh_scores_in_passing(self, problem_id: str) -> None:
        """The same after a job. With many runs it is slow, and then takes its turn only now and again."""
        if (started := time.monotonic()) >= _refresh_again_at.get((self.uri, problem_id), 0):
            self.refresh_scores(problem_id)
            if (seconds := time.monotonic() - started) > _QUICK_REFRESH_SECONDS:
                _refresh_again_at[self.uri, problem_id] = started + _WORK_PER_REFRESH * seconds

    def repair_scores(self, runs: pd.DataFrame) -> None:
        """The same for every problem among `runs` whose P is outdated, as it is once a run is deleted."""
        for problem_id, own in runs.groupby("problem_id"):
            if stale_scores(own):
                self.refresh_scores(str(problem_id))
