"""The export format: a ZIP archive with a manifest and a folder for each run. It imports without MLflow."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, Literal
from zipfile import ZipFile

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bones.support.errors import describe
from bones.tracking.store.archive import (
    ARRAYS,
    CONFIG,
    FIGURE,
    INFERRED,
    RefusedError,
    open_zip,
    read_member,
    write_members,
)

VERSION = 1
MANIFEST, RUN = "manifest.json", "run.json"

_MIB = 2**20
MAX_RUNS = 10_000
MAX_FILE_BYTES = 1024 * _MIB
MAX_UNPACKED_BYTES = 4096 * _MIB
MAX_TEXT_BYTES = 256 * _MIB
MAX_BYTES = {
    MANIFEST: 4 * _MIB,
    RUN: 4 * _MIB,
    CONFIG: _MIB,
    INFERRED: 4 * _MIB,
    FIGURE: 16 * _MIB,
    ARRAYS: 256 * _MIB,
}
_MAX_ARRAYS = 1000

RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
FileName = Literal["run.json", "attributions.npz", "config.yaml", "attributions.png", "inferred.yaml"]


class _Header(BaseModel):
    """The fields that the manifest has in every version of the format."""

    model_config = ConfigDict(strict=True)

    format: Literal["bones-export"]
    version: Annotated[int, Field(ge=1)]


class _Manifest(_Header):
    model_config = ConfigDict(extra="forbid")

    bones: str
    runs: dict[RunId, list[FileName]]


class ExportFile:
    """An open export whose version, names and sizes are valid. `runs` lists each run's files by its id."""

    def __init__(self, file: IO[bytes]) -> None:
        _check_size("its size", os.fstat(file.fileno()).st_size, MAX_FILE_BYTES)
        self._archive = _open_export(file)
        text = _manifest_text(self._archive)
        if (found := _Header.model_validate_json(text).version) > VERSION:
            raise RefusedError(
                f"it is in version {found} of the format, and this BONES reads up to {VERSION}. Upgrade BONES"
            )
        self.runs: Mapping[str, Sequence[str]] = _Manifest.model_validate_json(text).runs
        check_run_count(len(self.runs))
        self._check_names()
        self._check_sizes()

    def read(self, run_id: str, name: str) -> bytes:
        """Returns one file of a run, after verifying its checksum."""
        return read_member(self._archive, self._archive.getinfo(f"{run_id}/{name}"))

    def _check_names(self) -> None:
        listed = {f"{run_id}/{name}" for run_id, names in self.runs.items() for name in (RUN, *names)}
        present = {each.filename for each in self._archive.infolist() if not each.is_dir()} - {MANIFEST}
        if missing := listed - present:
            raise RefusedError(f"it lacks {min(missing)}")
        if unlisted := present - listed:
            raise RefusedError(f"it holds {min(unlisted)[:80]!r}, which its manifest does not list")

    def _check_sizes(self) -> None:
        members = [each for each in self._archive.infolist() if not each.is_dir()]
        for each in members:
            _check_size(each.filename, each.file_size, MAX_BYTES[each.filename.rpartition("/")[2]])
        texts = sum(each.file_size for each in members if each.filename.endswith((".json", ".yaml")))
        _check_size("the size of its JSON and YAML", texts, MAX_TEXT_BYTES)
        total = sum(each.file_size for each in members)
        _check_size("its unpacked size", total, MAX_UNPACKED_BYTES)
        for each in (each for each in members if each.filename.endswith(ARRAYS)):
            with refused_as(f"the run {each.filename.partition('/')[0]} is damaged"):
                npz = open_npz(read_member(self._archive, each))
            arrays = sum(array.file_size for array in npz.infolist())
            _check_size(f"the unpacked size of {each.filename}", arrays, MAX_BYTES[ARRAYS])
            _check_size("its unpacked size", total := total + arrays, MAX_UNPACKED_BYTES)


@contextmanager
def opened_export(path: Path) -> Iterator[ExportFile]:
    """Opens an export, or raises a `RefusedError` if the file is not one or exceeds the limits."""
    if not path.is_file():
        raise RefusedError("it is not a file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        with refused_as("it is damaged"):
            export = ExportFile(file)
        yield export


def is_export(path: Path) -> bool:
    """Returns whether the file's manifest identifies it as an export, of any version."""
    try:
        with path.open("rb") as file, refused_as("it is damaged"):
            _Header.model_validate_json(_manifest_text(_open_export(file)))
    except RefusedError:
        return False
    return True


def write_export(path: Path, runs: Iterable[tuple[str, Mapping[str, bytes]]]) -> None:
    """Writes an export of `runs`, each of which is an id and the run's files by name."""
    listed = {}
    with path.open("wb") as file, ZipFile(file, "w") as archive:
        for run_id, files in runs:
            listed[run_id] = list(files)
            write_members(archive, {f"{run_id}/{name}": content for name, content in files.items()})
            if file.tell() > MAX_FILE_BYTES:
                raise RefusedError(f"it would be over the limit of {MAX_FILE_BYTES // _MIB:,} MiB")
        fields = {"format": "bones-export", "version": VERSION, "bones": version("bones"), "runs": listed}
        manifest = _Manifest.model_validate(fields).model_dump_json(indent=1)
        write_members(archive, {MANIFEST: manifest.encode()})


def check_run_count(count: int) -> None:
    """Raises a `RefusedError` if one file may not hold this many runs."""
    if count > MAX_RUNS:
        raise RefusedError(f"{count:,} runs are over the limit of {MAX_RUNS:,} for one file")


def open_npz(content: bytes) -> ZipFile:
    """Opens an npz file as the ZIP archive that it is."""
    try:
        return open_zip(io.BytesIO(content), _MAX_ARRAYS, "an npz file")
    except RefusedError as error:  # The caller adds the id of the run.
        raise ValueError(f"{ARRAYS}: {error}") from error


@contextmanager
def refused_as(fault: str) -> Iterator[None]:
    """Raises any error as a `RefusedError`, since the ZIP, NumPy and YAML readers raise many types."""
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        cause = _first_error(error) if isinstance(error, ValidationError) else describe(error)
        shown = "".join(each if each.isprintable() else " " for each in cause.removeprefix("ValueError: "))
        raise RefusedError(f"{fault} ({shown[:300]})") from error


def _first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    field, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{field[:100]}: {message}" if field else message


def _open_export(file: IO[bytes]) -> ZipFile:
    return open_zip(file, MAX_RUNS * len(MAX_BYTES), "a file that bones export wrote")


def _manifest_text(archive: ZipFile) -> bytes:
    if MANIFEST not in archive.namelist():
        raise RefusedError(f"it has no {MANIFEST}, so it is damaged or not a file that bones export wrote")
    _check_size(MANIFEST, (member := archive.getinfo(MANIFEST)).file_size, MAX_BYTES[MANIFEST])
    return read_member(archive, member)


def _check_size(subject: str, size: int, limit: int) -> None:
    if size > limit:
        raise RefusedError(f"{subject} is {size:,} bytes, over the limit of {limit // _MIB:,} MiB")
