"""Checksums; and locks and atomic writes, which hold between processes and survive their death."""

import errno
import glob
import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock, Timeout

from bones.support.console import say
from bones.support.errors import BonesError


def file_checksum(path: Path) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(path: Path, waiting: str | None = None) -> Iterator[None]:
    """Holds the lock that belongs to `path`, and says `waiting` if another process has it."""
    lock = FileLock(f"{path}.lock")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            if waiting:
                say(waiting)
            lock.acquire()
    except OSError as error:
        raise BonesError(f"Cannot write to {path.parent}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def try_lock(path: Path) -> Iterator[bool]:
    """Takes the same lock only if nobody has it, and says whether it did."""
    lock = FileLock(f"{path}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        yield False
        return
    try:
        yield True
    finally:
        lock.release()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a scratch path that becomes `path` once the block has succeeded.

    The caller must be the only writer of `path`, so any scratch folder already there is a dead writer's.
    """
    prefix = f".partial-{path.name}-"
    for abandoned in path.parent.glob(f"{glob.escape(prefix)}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    with TemporaryDirectory(dir=path.parent, prefix=prefix) as folder:
        scratch = Path(folder) / path.name
        yield scratch
        scratch.replace(path)


@contextmanager
def temporary_space() -> Iterator[None]:
    """Around code that writes only temporary files, so that a full disk is blamed on the right folder."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause is not None:
            if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT):
                raise BonesError(
                    f"The temporary folder {gettempdir()} is full ({cause.strerror}). TMPDIR moves it."
                ) from error
            cause = cause.__cause__ or cause.__context__
        raise
