"""Compiles C for this processor. The command line keeps what it built, and the library keeps nothing."""

import ctypes
import getpass
import os
import platform
import shlex
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from bones.support.console import warn
from bones.support.files import file_checksum

_FLAGS = ("-O3", "-ffp-contract=fast", "-shared", "-fPIC", "-x", "c", "-")
_keeps_kernels = ContextVar("keeps kernels", default=False)


@contextmanager
def kernels_cached() -> Iterator[None]:
    """Inside, a kernel is compiled once for each source, compiler and processor, and not once per process."""
    token = _keeps_kernels.set(True)
    try:
        yield
    finally:
        _keeps_kernels.reset(token)


@cache
def compile_library(source: str) -> ctypes.CDLL | None:
    """None without a compiler that takes it."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    # A flag in CC, such as -march=haswell, overrules the choice of this very processor.
    native = [] if any(word.startswith(("-march", "-mcpu")) for word in compiler) else [_native_flag()]
    for threading in _ways_to_thread():
        with suppress(OSError, subprocess.CalledProcessError):
            library = _loaded(source, [*compiler, *native], [*_FLAGS, *threading])
            if not threading and torch.get_num_threads() > 1:
                warn(f"{compiler[0]} has no OpenMP, so the kernels run on one thread. CC names another.")
            return library
    return None


def _native_flag() -> str:
    return "-mcpu=native" if platform.machine().lower() in ("arm64", "aarch64") else "-march=native"


def _ways_to_thread() -> list[list[str]]:
    """Apple's clang has no OpenMP library. It gets torch's, since a second one in a process crashes it."""
    if platform.system() == "Darwin":
        return [["-Xpreprocessor", "-fopenmp", "-undefined", "dynamic_lookup"], []]
    return [["-fopenmp"], []]


def _loaded(source: str, compiler: list[str], flags: list[str]) -> ctypes.CDLL:
    if _keeps_kernels.get():
        # A cache that is full, or cannot be written to or run from, is done without.
        with suppress(OSError, subprocess.CalledProcessError):
            return ctypes.CDLL(str(_cached_file(source, compiler, flags)))
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return ctypes.CDLL(str(_compiled(source, [*compiler, *flags], Path(folder))))


def _cached_file(source: str, compiler: list[str], flags: list[str]) -> Path:
    """A file's name ends in its checksum, since a damaged one would crash. Only the user's own is loaded."""
    # These need more than torch, and a kernel that is not cached does not.
    from bones.support.cache import cache_folder
    from bones.support.tensor_files import digest

    # The compiler's macros tell its version, and every instruction set that it will use here.
    macros = subprocess.run(
        [*compiler, "-dM", "-E", "-x", "c", "-"], input=b"", capture_output=True, check=True
    )
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    key = digest(
        [source, compiler, flags, sorted(macros.stdout.decode().splitlines()), platform.libc_ver(), user]
    )
    folder = cache_folder() / "kernels"
    for path in folder.glob(f"{key}-*.so"):
        is_own = not isinstance(user, int) or path.stat().st_uid == user
        if is_own and path.stem == f"{key}-{file_checksum(path)[:16]}":
            return path
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as scratch:
        built = _compiled(source, [*compiler, *flags], Path(scratch))
        return built.replace(folder / f"{key}-{file_checksum(built)[:16]}.so")


def _compiled(source: str, command: list[str], folder: Path) -> Path:
    library = folder / "kernel.so"
    subprocess.run([*command, "-o", str(library)], input=source, text=True, capture_output=True, check=True)
    return library
