"""Locates and reads the artifacts of stored runs."""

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

from bones.report.statistics.comparable import Arrays, ReadArrays
from bones.support.files import temporary_space
from bones.tracking.store.archive import ARRAYS
from bones.tracking.store.location import ARTIFACT_FOLDER, sqlite_path


def is_local(uri: str) -> bool:
    """Returns whether the artifacts at that URI are plain files."""
    return urlsplit(uri).scheme in ("", "file")


def local_path(uri: str) -> Path:
    """Returns the file or folder at a local URI."""
    parts = urlsplit(uri)
    return Path(url2pathname(parts.path) if parts.scheme else uri)


def artifact_path(client: MlflowClient, run_id: str, uri: str, name: str, downloads: Path) -> Path:
    """Returns the path of a run's artifact, which is downloaded into `downloads` if it is remote."""
    if is_local(uri):
        # A store that was moved and cannot be written to still holds its old paths.
        database = sqlite_path(client.tracking_uri)
        if database and (beside := database.parent / ARTIFACT_FOLDER / run_id / "artifacts" / name).exists():
            return beside
        return local_path(uri) / name
    if not (path := downloads / run_id / name).exists():
        with temporary_space():  # A full disk must not look like lost arrays.
            path.parent.mkdir(exist_ok=True)
            client.download_artifacts(run_id, name, str(path.parent))
    return path


@contextmanager
def array_reader(client: MlflowClient, runs: pd.DataFrame) -> Iterator[ReadArrays]:
    """Yields a function that reads these runs' arrays. Downloads are deleted when the block ends."""
    uris = dict(zip(runs["run_id"], runs["artifact_uri"], strict=True))

    def read(run_id: str, prefixes: tuple[str, ...]) -> Arrays:
        try:
            with np.load(
                artifact_path(client, run_id, uris[run_id], ARRAYS, Path(downloads)), allow_pickle=False
            ) as stored:
                return {name: stored[name] for name in stored.files if name.startswith(prefixes)}
        except (OSError, ValueError, EOFError, BadZipFile, ZlibError, MlflowException):
            return {}

    with TemporaryDirectory() as downloads:
        yield read
