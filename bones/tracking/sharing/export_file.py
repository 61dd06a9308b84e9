"""The file of `bones export`: a ZIP archive of a manifest and a folder for each run. Light to import.

No name in the archive is ever used as a path, and no member is read past the size that it declares.
"""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import IO, Annotated, Literal
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from bones.support.errors import BonesError, describe

VERSION = 1
MANIFEST, RUN, ARRAYS, CONFIG = "manifest.json", "run.json", "attributions.npz", "config.yaml"
FIGURE, INFERRED = "attributions.png", "inferred.yaml"

_MIB = 2**20
MOST_RUNS = 10_000
MOST_FILE_BYTES = 1024 * _MIB
MOST_UNPACKED_BYTES = 4096 * _MIB
MOST_TEXT_BYTES = 256 * _MIB
MOST_BYTES = {
    MANIFEST: 4 * _MIB,
    RUN: 4 * _MIB,
    CONFIG: _MIB,
    INFERRED: 4 * _MIB,
    FIGURE: 16 * _MIB,
    ARRAYS: 256 * _MIB,
}
_MOST_ARRAYS = 1000
_BYTES_PER_LISTED_NAME = 200

RunId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
FileName = Literal["run.json", "attributions.npz", "config.yaml", "attributions.png", "inferred.yaml"]


class RefusedError(BonesError):
    """What is wrong with an export, as a phrase that follows the name of the file."""


class _Header(BaseModel):
    """What the manifest of every version has."""

    model_config = ConfigDict(strict=True)

    format: Literal["bones-export"]
    version: Annotated[int, Field(ge=1)]


class _Manifest(_Header):
    model_config = ConfigDict(extra="forbid")

    bones: str
    runs: dict[RunId, list[FileName]]


class ExportFile:
    """An open export whose version, names and sizes are in order. `runs` lists each run's files by its id."""

    def __init__(self, file: IO[bytes]) -> None:
        _check_size("its size", os.fstat(file.fileno()).st_size, MOST_FILE_BYTES)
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
        """One file of a run, checked against its checksum."""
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
            _check_size(each.filename, each.file_size, MOST_BYTES[each.filename.rpartition("/")[2]])
        texts = sum(each.file_size for each in members if each.filename.endswith((".json", ".yaml")))
        _check_size("the size of its JSON and YAML", texts, MOST_TEXT_BYTES)
        total = sum(each.file_size for each in members)
        _check_size("its unpacked size", total, MOST_UNPACKED_BYTES)
        for each in (each for each in members if each.filename.endswith(ARRAYS)):
            with refused_as(f"the run {each.filename.partition('/')[0]} is damaged"):
                npz = open_npz(read_member(self._archive, each))
            arrays = sum(array.file_size for array in npz.infolist())
            _check_size(f"the unpacked size of {each.filename}", arrays, MOST_BYTES[ARRAYS])
            _check_size("its unpacked size", total := total + arrays, MOST_UNPACKED_BYTES)


@contextmanager
def opened_export(path: Path) -> Iterator[ExportFile]:
    """Raises a `RefusedError` unless the file is an export within the limits."""
    if not path.is_file():
        raise RefusedError("it is not a file" if path.exists() else "there is no such file")
    with path.open("rb") as file:
        with refused_as("it is damaged"):
            export = ExportFile(file)
        yield export


def is_export(path: Path) -> bool:
    """Whether the file says that it is an export, of any version."""
    try:
        with path.open("rb") as file, refused_as("it is damaged"):
            _Header.model_validate_json(_manifest_text(_open_export(file)))
    except RefusedError:
        return False
    return True


def write_export(path: Path, runs: Iterable[tuple[str, Mapping[str, bytes]]]) -> None:
    """`runs` are each run's id and files."""
    listed = {}
    with path.open("wb") as file, ZipFile(file, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same runs make the same file.
        for run_id, files in runs:
            listed[run_id] = list(files)
            for name, content in files.items():
                archive.writestr(ZipInfo(f"{run_id}/{name}"), content, ZIP_DEFLATED)
            if file.tell() > MOST_FILE_BYTES:
                raise RefusedError(f"it would be over the limit of {MOST_FILE_BYTES // _MIB:,} MiB")
        fields = {"format": "bones-export", "version": VERSION, "bones": version("bones"), "runs": listed}
        manifest = _Manifest.model_validate(fields).model_dump_json(indent=1)
        archive.writestr(ZipInfo(MANIFEST), manifest, ZIP_DEFLATED)


def check_run_count(count: int) -> None:
    """Refuses more runs than one file may hold."""
    if count > MOST_RUNS:
        raise RefusedError(f"{count:,} runs are over the limit of {MOST_RUNS:,} for one file")


def open_npz(content: bytes) -> ZipFile:
    """The archive that an npz file is."""
    try:
        return _open_zip(io.BytesIO(content), _MOST_ARRAYS, "an npz file")
    except RefusedError as error:  # The caller knows whose file it is.
        raise ValueError(f"{ARRAYS}: {error}") from error


def read_member(archive: ZipFile, member: ZipInfo) -> bytes:
    """Without a size, `read` would unpack up to a gigabyte before it looked at the declared one."""
    with archive.open(member) as file:
        return file.read(member.file_size + 1)


@contextmanager
def refused_as(fault: str) -> Iterator[None]:
    """Turns any error into a refusal, since the readers of ZIP, NumPy and YAML files raise many kinds."""
    try:
        yield
    except RefusedError:
        raise
    except Exception as error:
        cause = _first_complaint(error) if isinstance(error, ValidationError) else describe(error)
        shown = "".join(each if each.isprintable() else " " for each in cause.removeprefix("ValueError: "))
        raise RefusedError(f"{fault} ({shown[:300]})") from error


def _first_complaint(error: ValidationError) -> str:
    first = error.errors()[0]
    place, message = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
    return f"{place[:100]}: {message}" if place else message


def _open_export(file: IO[bytes]) -> ZipFile:
    return _open_zip(file, MOST_RUNS * len(MOST_BYTES), "a file that bones export wrote")


def _open_zip(file: IO[bytes], most_members: int, kind: str) -> ZipFile:
    """`ZipFile` reads the whole list of members at once, so that list's size is checked beforehand."""
    if file.read(4) != b"PK\x03\x04":
        raise RefusedError(f"it is not {kind}")
    file.seek(max(0, file.seek(0, os.SEEK_END) - 42))
    zip64_locator, end_record = file.read(20), file.read()
    if not end_record.startswith(b"PK\x05\x06"):
        raise RefusedError("it was cut short, or something was added to its end")
    list_bytes = int.from_bytes(end_record[12:16], "little")
    if zip64_locator.startswith(b"PK\x06\x07") or list_bytes > most_members * _BYTES_PER_LISTED_NAME:
        raise RefusedError(f"it lists more than the limit of {most_members:,} files, or is damaged")
    archive = ZipFile(file)
    if len(set(archive.namelist())) < len(archive.namelist()):
        raise RefusedError("it holds two files of one name")
    # The other methods unpack without a bound.
    if any(each.compress_type not in (ZIP_STORED, ZIP_DEFLATED) for each in archive.infolist()):
        raise RefusedError("it is damaged, or is compressed by another method than deflate")
    return archive


def _manifest_text(archive: ZipFile) -> bytes:
    if MANIFEST not in archive.namelist():
        raise RefusedError(f"it has no {MANIFEST}, so it is damaged or not a file that bones export wrote")
    _check_size(MANIFEST, (member := archive.getinfo(MANIFEST)).file_size, MOST_BYTES[MANIFEST])
    return read_member(archive, member)


def _check_size(subject: str, size: int, most: int) -> None:
    if size > most:
        raise RefusedError(f"{subject} is {size:,} bytes, over the limit of {most // _MIB:,} MiB")
