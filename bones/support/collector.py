"""Tunes Python's garbage collector in BONES's own processes. The library calls do not change it."""

# With Python's defaults, `bones instances=5` on a warm cache takes 8.2 CPU seconds rather than 6.1.

import atexit
import gc
from functools import cache

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_freeze_once = cache(gc.freeze)


def collect_garbage_rarely() -> None:
    """Avoids repeated scans of the million long-lived objects that importing the libraries creates."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(_skip_last_collection)


def collect_after_job() -> None:
    """Frees a job's reference cycles, which may hold large tensors."""
    gc.collect()
    _freeze_once()  # What survives the first job belongs to the libraries, so later collections skip it.


def _skip_last_collection() -> None:
    """Skips the collection at exit, unless a nanobind extension such as Triton's would then report leaks."""
    if any(metaclass.__module__ == "nanobind" for metaclass in type.__subclasses__(type)):
        gc.unfreeze()
    else:
        gc.freeze()
