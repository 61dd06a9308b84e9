"""Compiles C for this processor. The command line caches the result on disk, and the library does not."""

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
_PRINT_MACROS = ("-dM", "-E", "-x", "c", "-")
_caches_kernels = ContextVar("caches kernels", default=False)


@contextmanager
def kernels_cached() -> Iterator[None]:
    """Caches kernels on disk by source, compiler and processor, instead of compiling in every process."""
    token = _caches_kernels.set(True)
    try:
        yield
    finally:
        _caches_kernels.reset(token)


@cache
def compile_library(source: str) -> ctypes.CDLL | None:
    """Compiles and loads the C `source`. Returns None if there is no compiler that accepts it."""
    compiler = shlex.split(os.environ.get("CC") or "cc")
    # A flag in CC, such as -march=haswell, overrides the default of compiling for this processor.
    native = [] if any(word.startswith(("-march", "-mcpu")) for word in compiler) else [_native_flag()]
    for threading in _threading_flags():
        with suppress(OSError, subprocess.CalledProcessError):
            library = _loaded(source, [*compiler, *native], [*_FLAGS, *threading])
            if not threading and torch.get_num_threads() > 1:
                warn(f"{compiler[0]} has no OpenMP, so the kernels run on one thread. Set CC to one with it.")
            return library
    return None


def _native_flag() -> str:
    return "-mcpu=native" if platform.machine().lower() in ("arm64", "aarch64") else "-march=native"


def _threading_flags() -> list[list[str]]:
    """Returns the threading flags to try, in order.

    Apple's clang has no OpenMP library. It uses torch's, since a second one would crash the process.
    """
    if platform.system() == "Darwin":
        return [["-Xpreprocessor", "-fopenmp", "-undefined", "dynamic_lookup"], []]
    return [["-fopenmp"], []]


def _loaded(source: str, compiler: list[str], flags: list[str]) -> ctypes.CDLL:
    if _caches_kernels.get():
        # The cache is skipped if it is full, read-only or not executable.
        with suppress(OSError, subprocess.CalledProcessError):
            return ctypes.CDLL(str(_cached_file(source, compiler, flags)))
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        return ctypes.CDLL(str(_compiled(source, [*compiler, *flags], Path(folder))))


def _cached_file(source: str, compiler: list[str], flags: list[str]) -> Path:
    """Returns the cached library, after compiling it if necessary.

    The file's name ends in its checksum, since a damaged file would crash. Other users' files are never
    loaded.
    """
    # These imports need more than torch, which is all that an uncached kernel needs.
    from bones.support.cache import cache_folder
    from bones.support.tensor_files import digest

    # The compiler's macros identify its version and every instruction set that it will use here.
    printed = subprocess.run([*compiler, *_PRINT_MACROS], input=b"", capture_output=True, check=True)
    macros = sorted(printed.stdout.decode().splitlines())
    user = os.getuid() if hasattr(os, "getuid") else getpass.getuser()
    key = digest([source, compiler, flags, macros, platform.libc_ver(), user])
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
