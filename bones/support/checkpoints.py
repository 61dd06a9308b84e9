"""Checkpoints, from which a long computation resumes after its process has died.

The caller that can identify the computation opens `resumable`. Code at any depth within that block calls
`checkpoints()`. Outside such a block, `checkpoints()` returns an object that saves nothing.
"""

import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor

from bones.support.console import say, warn
from bones.support.runtime import Stopwatch
from bones.support.tensor_files import read_tensors, write_tensors

Tensors = dict[str, Tensor]
_SPENT = "spent"


class RowCounter(Protocol):
    """The part of a meter that a checkpoint saves and restores."""

    rows: int


@dataclass
class Checkpoints:
    """Saves and loads named states in `folder`, together with the readings of the `clock` and `meter`."""

    folder: Path | None = None
    clock: Stopwatch | None = None
    meter: RowCounter | None = None
    _saved_at: float = field(default_factory=time.monotonic)
    _resumed: bool = False

    def due(self) -> bool:
        """Returns whether it is time to save again, which is never the case outside `resumable`."""
        interval = float(os.environ.get("BONES_CHECKPOINT_SECONDS") or 60)
        return self.folder is not None and time.monotonic() - self._saved_at >= interval

    def save(self, name: str, state: Mapping[str, Tensor]) -> None:
        """Saves a state. If the folder cannot be written, this warns and disables further checkpoints."""
        assert self.folder
        spent = [self.clock.seconds if self.clock else 0, self.meter.rows if self.meter else 0]
        with self.clock.paused() if self.clock else nullcontext():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_tensors(self.folder / name, {**state, _SPENT: torch.tensor(spent, dtype=torch.float64)})
            except OSError as error:
                warn(f"cannot save checkpoints in {self.folder} ({error.strerror}); continuing without them.")
                self.folder = None
        self._saved_at = time.monotonic()

    def load(self, name: str) -> Tensors | None:
        """Returns the state that was saved under `name`, or None."""
        if self.folder is None or (state := read_tensors(self.folder / name)) is None:
            return None
        seconds, rows = state.pop(_SPENT).tolist()
        if self.clock and self.meter:
            self.clock.seconds, self.meter.rows = seconds, int(rows)
        if not self._resumed:
            self._resumed = True
            say("  Resuming from a checkpoint")
        return state

    def pieces(self, name: str, work: Iterable[Callable[[], Tensors]]) -> Iterator[Tensors]:
        """Yields each function's result, from a checkpoint if there is one. Restored ones are on the CPU."""
        restored: list[Tensors] = []
        unsaved: list[Tensors] = []
        for number, make in enumerate(work):
            if not restored and not unsaved:
                restored = _split_pieces(self.load(f"{name}-{number}") or {})
            if restored:
                yield restored.pop(0)
                continue
            unsaved.append(piece := make())
            if self.due():
                together = {f"{at}/{key}": each[key] for at, each in enumerate(unsaved) for key in each}
                self.save(f"{name}-{number + 1 - len(unsaved)}", together)
                unsaved = []
            yield piece


def _split_pieces(together: Tensors) -> list[Tensors]:
    count = len({key.partition("/")[0] for key in together})
    return [tensors_under(together, str(at)) for at in range(count)]


def named_under(name: str, tensors: Mapping[str, Tensor]) -> Tensors:
    """Prefixes the tensors' keys with `name` and a slash, so that they can be part of a larger state."""
    return {f"{name}/{key}": value for key, value in tensors.items()}


def tensors_under(state: Mapping[str, Tensor], name: str) -> Tensors:
    """Returns the part of a state that `named_under` prefixed with `name`, without the prefix."""
    return {key.removeprefix(f"{name}/"): value for key, value in state.items() if key.startswith(f"{name}/")}


_current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


def checkpoints() -> Checkpoints:
    """Returns the checkpoints of the innermost `resumable` block."""
    return _current.get() or Checkpoints()


@contextmanager
def resumable(
    folder: Path | None, clock: Stopwatch | None = None, meter: RowCounter | None = None
) -> Iterator[None]:
    """Enables checkpoints in `folder`. The caller must be its only user, and deletes it afterwards."""
    token = _current.set(Checkpoints(folder, clock, meter))
    try:
        yield
    finally:
        _current.reset(token)


def delete_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
