"""A disk cache of tensors, keyed by everything that they depend on."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import platformdirs
from torch import Tensor

from bones.support.checkpoints import delete_checkpoints, resumable
from bones.support.console import warn
from bones.support.errors import BonesError
from bones.support.files import locked
from bones.support.tensor_files import digest, read_tensors, write_tensors

_in_use = ContextVar("cache in use", default=True)


def user_folder(variable: str, name: str) -> Path:
    """Returns the folder in an environment `variable`, or else the folder `name` in the user's cache."""
    chosen = os.environ.get(variable)
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("bones") / name


def cache_folder() -> Path:
    """Returns the folder of cached black boxes, surrogates and references."""
    return user_folder("BONES_CACHE", "cache")


@contextmanager
def cache_in_use(is_used: bool) -> Iterator[None]:
    """Enables or disables the cache within the block."""
    token = _in_use.set(is_used)
    try:
        yield
    finally:
        _in_use.reset(token)


def cached(stage: str, key: Any, build: Callable[[], Mapping[str, Tensor]]) -> dict[str, Tensor]:
    """Returns the result of `build` on the CPU. It is built at most once, even across processes.

    `key` holds the stage's version, its settings and its inputs. A cache miss reads back what it wrote, so
    its result equals that of a hit. An interrupted build resumes from its checkpoints.
    """
    if not _in_use.get():
        return {name: tensor.cpu() for name, tensor in build().items()}
    path = cache_folder() / stage / f"{digest(key)}.safetensors"
    if (tensors := read_tensors(path)) is not None:
        return tensors
    with locked(path, f"  Waiting for another job that is building the {stage}"):
        if (tensors := read_tensors(path)) is not None:
            return tensors
        if path.exists():
            warn(f"the cached {stage} {path} is damaged or in another format; building it again.")
        with resumable(progress := path.with_suffix(".checkpoints")):
            built = build()
        try:
            write_tensors(path, built)
        except OSError as error:
            raise BonesError(
                f"Cannot write {path}: {error.strerror}. BONES_CACHE moves the cache."
            ) from error
        delete_checkpoints(progress)
    if (tensors := read_tensors(path)) is None:
        raise BonesError(f"The {stage} just written to {path} cannot be read back.")
    return tensors
