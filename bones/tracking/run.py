"""Writes one MLflow run."""

import io
import json
import time
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param


class Run:
    def __init__(self, client: MlflowClient, run_id: str) -> None:
        self.client = client
        self.id = run_id

    def log_params(self, params: Mapping[str, object]) -> None:
        self.client.log_batch(self.id, params=[Param(key, str(value)) for key, value in params.items()])

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        now = time.time_ns() // 1_000_000
        self.client.log_batch(
            self.id, metrics=[Metric(key, float(value), now, step) for key, value in metrics.items()]
        )

    def log_dataset(self, name: str, digest: str, source: str) -> None:
        dataset = Dataset(name, digest, source_type="http", source=json.dumps({"url": source}))
        self.client.log_inputs(
            self.id, [DatasetInput(dataset, [InputTag("mlflow.data.context", "evaluation")])]
        )

    def log_text(self, name: str, text: str) -> None:
        self.client.log_text(self.id, text, name)

    def log_file(self, name: str, content: bytes) -> None:
        with TemporaryDirectory() as folder:
            (Path(folder) / name).write_bytes(content)
            self.client.log_artifact(self.id, str(Path(folder) / name))

    def log_arrays(self, name: str, arrays: Mapping[str, Any]) -> None:
        np.savez_compressed(buffer := io.BytesIO(), allow_pickle=False, **arrays)
        self.log_file(name, buffer.getvalue())

    def set_tag(self, key: str, value: str) -> None:
        self.client.set_tag(self.id, key, value)
