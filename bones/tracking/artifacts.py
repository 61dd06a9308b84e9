"""Reads runs' arrays back."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from urllib.request import url2pathname
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
import pandas as pd
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from bones.report.standing import Arrays, ReadArrays
from bones.tracking.location import ARTIFACT_FOLDER, sqlite_path

ARRAYS = "attributions.npz"


@contextmanager
def array_reader(client: MlflowClient, runs: pd.DataFrame) -> Iterator[ReadArrays]:
    """Local files are read in place, and remote ones downloaded once."""
    uris, database = (
        dict(zip(runs["run_id"], runs["artifact_uri"], strict=True)),
        sqlite_path(client.tracking_uri),
    )

    def locate(run_id: str) -> Path:
        if (uri := urlsplit(uris[run_id])).scheme in ("", "file"):
            recorded = Path(url2pathname(uri.path) if uri.scheme else uris[run_id]) / ARRAYS
            # MLflow records absolute paths, which a store that has been moved or copied outlives.
            beside = database and database.parent / ARTIFACT_FOLDER / run_id / "artifacts" / ARRAYS
            return beside if beside and beside.exists() else recorded
        if not (path := Path(downloads) / run_id / ARRAYS).exists():
            path.parent.mkdir(exist_ok=True)
            client.download_artifacts(run_id, ARRAYS, str(path.parent))
        return path

    def read(run_id: str, prefixes: tuple[str, ...]) -> Arrays:
        try:
            with np.load(locate(run_id), allow_pickle=False) as stored:
                return {name: stored[name] for name in stored.files if name.startswith(prefixes)}
        except (OSError, ValueError, EOFError, BadZipFile, ZlibError, MlflowException):
            return {}

    with TemporaryDirectory() as downloads:
        yield read
