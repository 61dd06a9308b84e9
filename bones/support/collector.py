"""Settings of Python's garbage collector, for BONES's own processes. The library leaves it alone."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_garbage_rarely() -> None:
    """The libraries make a million objects that last for good, and looking through them takes seconds."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)


@contextmanager
def rare_garbage_collection() -> Iterator[None]:
    """The same for a while, in a process that may be the user's own."""
    thresholds = gc.get_threshold()
    collect_garbage_rarely()
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def collect_after_job() -> None:
    """Frees a job's cycles of references, whose tensors the collector does not weigh."""
    gc.collect()
    _freeze_once()


@cache
def _freeze_once() -> None:
    """What the first job leaves is the libraries', and later collections pass over it."""
    gc.freeze()
    atexit.register(_skip_last_collection)


def _skip_last_collection() -> None:
    """An extension made with nanobind, such as newer Triton's, may print what is left as leaks."""
    if any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.unfreeze()
    else:
        gc.freeze()
