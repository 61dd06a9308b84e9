"""Writes one MLflow run."""

import json
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param
from mlflow.exceptions import MlflowException

from bones.support.console import warn
from bones.support.errors import describe
from bones.support.files import temporary_space
from bones.support.urls import without_password
from bones.tracking.store.record import RunRecord

Points = Sequence[tuple[int, Mapping[str, float]]]


class Run:
    """An open run. It remembers what it has sent, so that nothing is logged twice."""

    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.id = run_id
        self._files_sent: set[str] = set()
        self._points_sent = 0
        self._reachable = True

    def log_setup(self, record: RunRecord) -> None:
        """What is known before the work starts."""
        self.client.log_batch(self.id, params=[Param(*pair) for pair in record.params.items()])
        name, digest, source = record.dataset
        kind, key = ("local", "uri") if source.startswith("file:") else ("http", "url")
        dataset = Dataset(name, digest, source_type=kind, source=json.dumps({key: source}))
        inputs = [DatasetInput(dataset, [InputTag("mlflow.data.context", "evaluation")])]
        try:
            self.client.log_inputs(self.id, inputs)
        except MlflowException:  # Jobs race to enter a new dataset, and the losers find it there next time.
            self.client.log_inputs(self.id, inputs)
        self.log_files(record.files)

    def log_progress(self, record: RunRecord) -> None:
        """The curves so far. If the store does not answer, the work goes on and they wait for its end."""
        try:
            if self._reachable:
                self._log_points(record.curves[self._points_sent :])
                self._points_sent = len(record.curves)
        except Exception as error:
            self._reachable = False
            warn(f"MLflow does not answer ({without_password(describe(error))[:120]}). The job goes on.")

    def log_results(self, record: RunRecord) -> None:
        """Whatever the record has gained since `log_setup`."""
        self.log_files(record.files)
        self._log_points([*record.curves[self._points_sent :], (0, record.metrics)])
        if "skipped" in record.tags:
            self.client.set_tag(self.id, "skipped", record.tags["skipped"])

    def log_metrics(self, metrics: Mapping[str, float]) -> None:
        """Always at step 0: MLflow shows the newest value of the highest step, and charts it as a bar."""
        self._log_points([(0, metrics)])

    def _log_points(self, points: Points) -> None:
        now = time.time_ns() // 1_000_000
        metrics = [Metric(key, float(each[key]), now, step) for step, each in points for key in each]
        self.client.log_batch(self.id, metrics=metrics)

    def log_files(self, files: Mapping[str, bytes]) -> None:
        """By name, as the run's artifacts."""
        with ExitStack() as stack:
            with temporary_space():
                folder = stack.enter_context(TemporaryDirectory())
                for name in files.keys() - self._files_sent:
                    (Path(folder) / name).write_bytes(files[name])
            self.client.log_artifacts(self.id, folder)
        self._files_sent.update(files)
