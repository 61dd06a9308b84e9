"""Settings of Python's garbage collector, for BONES's own processes. The library leaves it alone."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def collect_garbage_rarely() -> None:
    """The libraries make a million objects that last for good, and looking through them takes seconds."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # The collector then passes over all that there is.


def collect_after_job() -> None:
    """Frees a job's cycles of references, whose tensors the collector does not weigh."""
    gc.collect()
    if not gc.get_freeze_count():  # What the first job leaves is the libraries'.
        gc.freeze()
