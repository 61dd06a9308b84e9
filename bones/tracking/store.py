"""An MLflow experiment that many processes can open and write at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import pandas as pd
from mlflow import MlflowClient
from mlflow.entities import Run as StoredRun
from mlflow.exceptions import MlflowException

from bones.cache import atomically, cache_folder, digest, locked
from bones.errors import BonesError, describe
from bones.report.scores import stale_scores
from bones.tracking.location import (
    ARTIFACT_FOLDER,
    is_server,
    sqlite_path,
    sqlite_uri,
    tracking_uri,
    without_password,
)
from bones.tracking.run import Run

FORMAT_VERSION = "1"

_TAGS = (
    "problem_id",
    "problem",
    "dataset",
    "blackbox",
    "modality",
    "explainer",
    "method",
    "family",
    "estimand",
    "sweep",
    "skipped",
    "error",
)
_PARAMS = ("seed", "instances", "players", "game.removal", "game.background", "precision")
_COLUMNS = (*_TAGS, *_PARAMS, "run_id", "status", "start_time", "artifact_uri", "timed_on")


class Store:
    """The experiment of that name at `MLFLOW_TRACKING_URI`, or in ./mlflow.db, created if need be."""

    def __init__(self, experiment: str) -> None:
        self.uri = tracking_uri()
        database = sqlite_path(self.uri)
        self._guarded = database or cache_folder() / "stores" / digest(self.uri)
        found = _find_experiment(self.uri, experiment)
        with _opening(self.uri):
            if found is None:
                # MLflow creates its tables and experiments without a lock, and a race can break them.
                with locked(self._guarded):
                    if database and not database.exists():
                        _create_database(database)
                    found = _find_experiment(self.uri, experiment) or _create_experiment(self.uri, experiment)
            self.client, self.experiment_id = MlflowClient(self.uri), found

    @classmethod
    def existing(cls, experiment: str) -> "Store | None":
        """Creates nothing."""
        return cls(experiment) if _find_experiment(tracking_uri(), experiment) else None

    @contextmanager
    def start_run(self, name: str, tags: Mapping[str, str], start_time: int | None = None) -> Iterator[Run]:
        """A run that ends FINISHED only if the block does."""
        created = self.client.create_run(
            self.experiment_id, start_time, tags={**tags, "format_version": FORMAT_VERSION}, run_name=name
        )
        run = Run(self.client, created.info.run_id)
        try:
            yield run
        except BaseException as error:
            with suppress(Exception):  # If the store is what failed, the first error says so.
                self.client.set_terminated(run.id, "FAILED" if isinstance(error, Exception) else "KILLED")
                run.set_tag("error", describe(error))
            raise
        self.client.set_terminated(run.id, "FINISHED")

    def runs(self, problem_id: str | None = None) -> pd.DataFrame:
        """The runs of one problem or of all, one to a row, in the form that `bones.report` reads."""
        rows, token = [], None
        chosen = f"tags.problem_id = '{problem_id}'" if problem_id else "tags.problem_id != ''"
        while True:
            page = self.client.search_runs([self.experiment_id], chosen, page_token=token)
            rows += [_row(run) for run in page]
            if not (token := page.token):
                return pd.DataFrame(rows or None, columns=None if rows else _COLUMNS)

    def refresh_scores(self, problem_id: str) -> None:
        """Rewrites P wherever the problem's runs have moved it."""
        with locked(self._guarded):
            for run_id, scores in stale_scores(self.runs(problem_id)).items():
                # Always step 0: MLflow shows the newest value of the highest step, and charts it as a bar.
                Run(self.client, run_id).log_metrics(scores)

    def repair_scores(self, runs: pd.DataFrame) -> None:
        """The same for every problem among `runs` whose P is outdated, as it is once a run is deleted."""
        for problem_id, own in runs.groupby("problem_id"):
            if stale_scores(own):
                self.refresh_scores(str(problem_id))


@contextmanager
def _opening(uri: str) -> Iterator[None]:
    try:
        yield
    except BonesError:
        raise
    except Exception as error:
        raise BonesError(
            f"Cannot open the MLflow store {without_password(uri)}: {describe(error)}"
        ) from error


def _find_experiment(uri: str, name: str) -> str | None:
    database = sqlite_path(uri)
    if database and not database.exists():
        return None
    # Opening a database that BONES did not make may create its tables.
    with (
        _opening(uri),
        nullcontext() if database or is_server(uri) else locked(cache_folder() / "stores" / "open"),
    ):
        experiment = MlflowClient(uri).get_experiment_by_name(name)
    if experiment and experiment.lifecycle_stage == "deleted":
        raise BonesError(
            f"The MLflow experiment {name!r} was deleted, and still holds its name. Choose another with "
            f"tracking.experiment=NAME, or run: mlflow experiments restore -x {experiment.experiment_id}"
        )
    return str(experiment.experiment_id) if experiment else None


def _create_experiment(uri: str, name: str) -> str:
    database = sqlite_path(uri)
    artifacts = (database.parent / ARTIFACT_FOLDER).as_uri() if database else None
    kind = {"mlflow.experimentKind": "custom_model_development"}
    try:
        return MlflowClient(uri).create_experiment(name, artifacts, tags=kind)
    except MlflowException:  # Another machine, with a lock of its own, may have been quicker.
        if found := _find_experiment(uri, name):
            return found
        raise


def _create_database(path: Path) -> None:
    """Built aside and renamed, because an interrupted migration leaves a database that never opens."""
    with atomically(path) as scratch:
        MlflowClient(sqlite_uri(scratch)).search_experiments()


def _row(run: StoredRun) -> dict[str, object]:
    params = run.data.params
    device, threads = params.get("device"), params.get("threads")
    device = params.get("processor", device) if device == "cpu" else device
    return {
        **run.data.metrics,
        **{tag: run.data.tags.get(tag) for tag in _TAGS},
        "run_id": run.info.run_id,
        "status": run.info.status,
        "start_time": run.info.start_time,
        **{name: params.get(name) for name in _PARAMS},
        "artifact_uri": run.info.artifact_uri,
        "timed_on": f"{device} ({threads} thread{'s' * (threads != '1')}, {params.get('launcher')} launcher)",
    }
