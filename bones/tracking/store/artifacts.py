"""Locates and reads the artifacts of stored runs."""

import shutil
import weakref
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from urllib.parse import urlsplit
from urllib.request import url2pathname
from zipfile import BadZipFile
from zlib import error as ZlibError

import numpy as np
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from bones.report.statistics.comparable import Arrays
from bones.support.files import atomic_write, temporary_space
from bones.tracking.store.archive import ARRAYS
from bones.tracking.store.location import ARTIFACT_FOLDER, sqlite_path


def is_local(uri: str) -> bool:
    """Returns whether the artifacts at that URI are plain files."""
    return urlsplit(uri).scheme in ("", "file")


def local_path(uri: str) -> Path:
    """Returns the file or folder at a local URI."""
    parts = urlsplit(uri)
    return Path(url2pathname(parts.path) if parts.scheme else uri)


class Artifacts:
    """Reads the artifacts of runs. `Store` adds each run that it returns to `uris`, by its id."""

    def __init__(self, client: MlflowClient) -> None:
        self.uris: dict[str, str] = {}
        self._client = client

    def arrays(self, run_id: str, prefixes: tuple[str, ...]) -> Arrays:
        """Returns a run's arrays whose names have one of the prefixes, or none if its file is lost."""
        try:
            with np.load(self._path(run_id, ARRAYS), allow_pickle=False) as stored:
                return {name: stored[name] for name in stored.files if name.startswith(prefixes)}
        except (OSError, ValueError, EOFError, BadZipFile, ZlibError, MlflowException):
            return {}

    def files(self, run_id: str, names: Sequence[str]) -> dict[str, bytes]:
        """Returns the contents of those artifacts in `names` that the run has. No download is kept."""
        if is_remote := not is_local(self.uris[run_id]):
            listed = {each.path for each in self._client.list_artifacts(run_id)}
            names = [name for name in names if name in listed]
        paths = {name: self._path(run_id, name) for name in names}
        contents = {name: path.read_bytes() for name, path in paths.items() if path.exists()}
        if is_remote:
            shutil.rmtree(self._downloads / run_id, ignore_errors=True)
        return contents

    def _path(self, run_id: str, name: str) -> Path:
        if is_local(uri := self.uris[run_id]):
            # A store that was moved and cannot be written to still holds its old paths.
            database = sqlite_path(self._client.tracking_uri)
            beside = database and database.parent / ARTIFACT_FOLDER / run_id / "artifacts" / name
            return beside if beside and beside.exists() else local_path(uri) / name
        with temporary_space():  # A full disk must not look like lost arrays.
            if not (path := self._downloads / run_id / name).exists():
                path.parent.mkdir(exist_ok=True)
                with atomic_write(path) as scratch:
                    self._client.download_artifacts(run_id, name, str(scratch.parent))
        return path

    @cached_property
    def _downloads(self) -> Path:
        """A temporary folder that is deleted with this object."""
        weakref.finalize(self, shutil.rmtree, folder := mkdtemp(), ignore_errors=True)
        return Path(folder)
