"""Finds published files and archives in the data folder, and downloads the missing ones."""

import shutil
import tarfile
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from bones.support.cache import user_folder
from bones.support.console import progress, say
from bones.support.errors import BonesError
from bones.support.files import atomic_write, file_checksum, locked
from bones.support.urls import without_password

_RETRIES = 2
_TIMEOUT_SECONDS = 20


class MissingDataError(BonesError):
    """A published file is corrupt, or is missing from the data folder and cannot be downloaded."""


def fetch(name: str, url: str, sha256: str) -> Path:
    """Returns the verified file `name` in the data folder. An existing file is never replaced."""
    path = user_folder("BONES_DATA", "data") / name
    advice = f"Get it from {without_password(url)} and save it as {path}"
    _download_once(name, path, advice, lambda: _download(url, sha256, path))
    try:
        found = file_checksum(path)
    except OSError as error:
        raise MissingDataError(f"Cannot read {path}: {error.strerror}.") from error
    if found != sha256:
        raise MissingDataError(
            f"{path} is corrupt or has been edited: its SHA-256 starts with {found[:12]}, not {sha256[:12]}. "
            f"Move it away to have it downloaded again, or replace it with {without_password(url)}"
        )
    return path


def fetch_folder(name: str, url: str, md5: str) -> Path:
    """Returns the folder `name` in the data folder. A missing one is extracted from a verified archive."""
    path = user_folder("BONES_DATA", "data") / name

    def unpack() -> None:
        with atomic_write(path) as scratch:
            _download(url, f"md5:{md5}", archive := scratch.with_name(f"{path.name}.tar.gz"))
            with tarfile.open(archive) as members:
                _unpack(members, unpacked := scratch.with_name("unpacked"))
            (top,) = (each for each in unpacked.iterdir() if each.is_dir())
            top.rename(scratch)

    _download_once(name, path, f"Unpack {without_password(url)} and name its folder {path}", unpack)
    return path


def _unpack(archive: tarfile.TarFile, folder: Path) -> None:
    """Extracts only regular files, and none outside `folder`. tarfile's own filter needs Python 3.11.4."""
    for member in archive:
        if not (path := (folder / member.name).resolve()).is_relative_to(folder.resolve()):
            raise tarfile.TarError(f"its {member.name} would lie outside its folder")
        if member.isfile() and (contents := archive.extractfile(member)):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(contents.read())


def _download_once(name: str, path: Path, advice: str, download: Callable[[], None]) -> None:
    """Downloads `path` once, even for concurrent jobs. `advice` explains how to get it manually."""
    if path.exists():
        return
    try:
        with locked(path, f"  Waiting for another job that is downloading {name}"):
            if not path.exists():
                download()
    except (BonesError, OSError, ValueError, tarfile.TarError) as error:
        raise MissingDataError(
            f"{name} is missing and could not be downloaded ({without_password(_reason(error))}). {advice}, "
            f"or point BONES_DATA at a folder that holds {name}."
        ) from error


def _download(url: str, checksum: str, path: Path) -> None:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    say(f"  Downloading {without_password(url)}")
    files = pooch.create(
        path.parent, "", registry={path.name: checksum}, urls={path.name: url}, retry_if_failed=_RETRIES
    )
    with progress(path.name) as update:
        downloader = pooch.HTTPDownloader(_Bar(update), chunk_size=2**16, timeout=_TIMEOUT_SECONDS)
        files.fetch(path.name, downloader=downloader)
    _apply_umask(path)


def _apply_umask(path: Path) -> None:
    """Applies the umask, since pooch makes a download readable only by its owner.

    The mode is copied from a new file, since reading the umask means changing it for every thread.
    """
    with TemporaryDirectory(dir=path.parent) as folder:
        (new := Path(folder) / "new").touch()
        shutil.copymode(new, path)


class _Bar:
    """Adapts our progress bar to the interface that pooch expects."""

    def __init__(self, show: Callable[[float], None]) -> None:
        self.show = show
        self.total = 0
        self.received = 0

    def update(self, size: int) -> None:
        self.received += size
        if self.total:
            self.show(min(1, self.received / self.total))

    def reset(self) -> None:
        self.received = 0

    def close(self) -> None:
        self.reset()


def _reason(error: Exception) -> str:
    if isinstance(error, BonesError):
        return str(error).rstrip(".")
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code}"
    if not isinstance(error, OSError):
        return "the download has the wrong checksum" if "hash" in str(error) else str(error)
    if isinstance(error, ValueError):
        return "that is not an HTTP address"
    return error.strerror if isinstance(error.strerror, str) else "the connection failed"
