"""Pays a user's function once for each distinct row, and keeps the clock as if it paid every time."""

import hashlib
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bones.support.runtime import advance_clock

Floats = NDArray[np.float64]
Function = Callable[[NDArray[Any]], Floats]

_MOST_BYTES, _BYTES_PER_ENTRY, _LONGEST_KEY = 2**29, 140, 128
_is_recomputing = ContextVar("is recomputing", default=False)


@contextmanager
def recomputing() -> Iterator[None]:
    """Inside, functions get their rows as they were asked for. A check of repeatability needs that."""
    token = _is_recomputing.set(True)
    try:
        yield
    finally:
        _is_recomputing.reset(token)


class RowCache:
    """The outputs of one function for the rows that it has seen. Copies of a game share it.

    At `most_bytes`, by default enough for about two million rows, it is emptied and stays off.
    """

    def __init__(self, most_bytes: float = _MOST_BYTES) -> None:
        self._most_bytes = most_bytes
        self._indices: dict[bytes, int] = {}
        self._outputs = np.empty(0)
        self._is_full = False
        self._call_times = _CallTimes()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def outputs(self, function: Function, rows: NDArray[Any]) -> Floats:
        """What `function` gives for `rows` [N, ...]: [N, ...]. It is called on the new rows alone."""
        if self._is_full:
            return function(rows)
        started, keys = time.perf_counter(), _keys(rows)
        new = {key: index for index, key in enumerate(keys) if key not in self._indices}
        indices = np.fromiter(new.values(), np.intp, len(new))
        asked = np.arange(len(rows)) if _is_recomputing.get() else np.sort(indices)
        seconds = 0.0
        if len(asked):
            given, called = rows[asked], time.perf_counter()
            computed = function(given)
            self._call_times.record(len(asked), seconds := time.perf_counter() - called)
            self._store(list(new), computed[asked.searchsorted(indices)])
        outputs = computed if len(asked) == len(rows) else self._outputs[[self._indices[key] for key in keys]]
        if len(self._indices) * (_BYTES_PER_ENTRY + len(keys[0]) + 2 * outputs[0].nbytes) > self._most_bytes:
            self._indices, self._outputs, self._is_full = {}, np.empty(0), True
        # Whichever method runs first fills the cache. The others' times must not gain from that.
        saved = self._call_times.seconds(len(rows)) - self._call_times.seconds(len(asked))
        advance_clock(saved - (time.perf_counter() - started - seconds))
        return outputs

    def _store(self, keys: list[bytes], outputs: Floats) -> None:
        start, end = len(self._indices), len(self._indices) + len(keys)
        if end > len(self._outputs):
            self._outputs = np.resize(self._outputs, (2 * end, *outputs.shape[1:]))
        self._outputs[start:end] = outputs
        self._indices.update(zip(keys, range(start, end), strict=True))


def row_caches(count: int) -> list[RowCache]:
    """One for each of `count` functions, which together take the memory of one."""
    return [RowCache(_MOST_BYTES / count) for _ in range(count)]


def _keys(rows: NDArray[Any]) -> list[bytes]:
    flat = rows.reshape(len(rows), -1)
    flat = np.ascontiguousarray(np.packbits(flat, axis=1) if flat.dtype == bool else flat)
    keys: list[bytes] = flat.view(f"V{flat[0].nbytes}")[:, 0].tolist()
    return keys if len(keys[0]) <= _LONGEST_KEY else [hashlib.sha256(key).digest() for key in keys]


class _CallTimes:
    """How long a function takes by the number of rows. A call may cost more than all of its rows do."""

    def __init__(self) -> None:
        self._quickest: dict[int, tuple[int, float]] = {}

    def record(self, rows: int, seconds: float) -> None:
        """Keeps the quickest call among those of about that size, since a first call is often slow."""
        known = self._quickest.get(rows.bit_length(), (rows, seconds))
        self._quickest[rows.bit_length()] = min(known, (rows, seconds), key=lambda call: call[1])

    def seconds(self, rows: int) -> float:
        """Between the sizes that were seen it interpolates, and past them it follows their overall slope."""
        if not rows:
            return 0
        sizes, times = np.array(sorted(self._quickest.values())).T
        times = np.minimum.accumulate(times[::-1])[::-1]
        slope = (times[-1] - times[0]) / (sizes[-1] - sizes[0]) if len(sizes) > 1 else times[0] / sizes[0]
        return float(np.interp(rows, sizes, times) + slope * max(0, rows - sizes[-1]))
