"""Lets long work go on from where a dead process left it.

Whoever knows what the work is opens `resumable`. The code that does the work, however far below, asks
for `checkpoints()`, and outside such a block gets ones that keep nothing.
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
    """A saved state takes the readings of the `clock` and the `meter` with it, and loading puts them back."""

    folder: Path | None = None
    clock: Stopwatch | None = None
    meter: RowCounter | None = None
    _saved_at: float = field(default_factory=time.monotonic)
    _resumed: bool = False

    def due(self) -> bool:
        """Whether it is time to save again. It never is outside `resumable`."""
        interval = float(os.environ.get("BONES_CHECKPOINT_SECONDS") or 60)
        return self.folder is not None and time.monotonic() - self._saved_at >= interval

    def save(self, name: str, state: Mapping[str, Tensor]) -> None:
        """If the folder cannot be written, this warns and the work goes on without checkpoints."""
        assert self.folder
        spent = [self.clock.seconds if self.clock else 0, self.meter.rows if self.meter else 0]
        with self.clock.paused() if self.clock else nullcontext():
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                write_tensors(self.folder / name, {**state, _SPENT: torch.tensor(spent, dtype=torch.float64)})
            except OSError as error:
                warn(f"cannot save checkpoints in {self.folder} ({error.strerror}); going on without them.")
                self.folder = None
        self._saved_at = time.monotonic()

    def load(self, name: str) -> Tensors | None:
        """The state that was saved under that name, if there is one."""
        if self.folder is None or (state := read_tensors(self.folder / name)) is None:
            return None
        seconds, rows = state.pop(_SPENT).tolist()
        if self.clock and self.meter:
            self.clock.seconds, self.meter.rows = seconds, int(rows)
        if not self._resumed:
            self._resumed = True
            say("  Going on from a checkpoint")
        return state

    def pieces(self, name: str, work: Iterable[Callable[[], Tensors]]) -> Iterator[Tensors]:
        """What each function returns, from a checkpoint where there is one. Those come back on the CPU."""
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
    """The tensors as one part of a saved state: their keys start with `name` and a slash."""
    return {f"{name}/{key}": value for key, value in tensors.items()}


def tensors_under(state: Mapping[str, Tensor], name: str) -> Tensors:
    """The part of a saved state that `named_under` put there."""
    return {key.removeprefix(f"{name}/"): value for key, value in state.items() if key.startswith(f"{name}/")}


_current: ContextVar[Checkpoints | None] = ContextVar("checkpoints", default=None)


def checkpoints() -> Checkpoints:
    """Those of the innermost `resumable` block."""
    return _current.get() or Checkpoints()


@contextmanager
def resumable(
    folder: Path | None, clock: Stopwatch | None = None, meter: RowCounter | None = None
) -> Iterator[None]:
    """The caller must be the only user of `folder`, and deletes it once the result is safe."""
    token = _current.set(Checkpoints(folder, clock, meter))
    try:
        yield
    finally:
        _current.reset(token)


def delete_checkpoints(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
