"""What identifies a model whose answers come from the user's code, and so from any file that it reads."""

import io
import pickle
import sys
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from bones.runtime import stream, threads

_LIBRARIES = {"sklearn", "_loss", "lightgbm", "xgboost", "catboost", "_catboost", "torch"}
_LIBRARIES |= {"numpy", "scipy", "pandas", "pyarrow", "joblib"}
_MIXED_ROWS = 8192
_STEPS_IN_THE_SPREAD = 2**20


@torch.no_grad()
def answers(network: nn.Module, x: Tensor, stand_ins: Tensor) -> list[Tensor]:
    """The outputs on the instances, on the rows that stand in for removed cells, and on mixtures of both.

    They are rounded, since a forest that sums its trees in parallel varies in the last bits. Rounding to a
    share of their spread keeps the digits that float32 loses far from zero.
    """
    rng = stream(0, "identity")
    first, second = (rows[rng.integers(len(rows), size=_MIXED_ROWS)] for rows in (x, stand_ins))
    keep = torch.from_numpy(rng.random(tuple(first.shape)) < rng.random((_MIXED_ROWS, 1)))
    rows = torch.cat([x, stand_ins, torch.where(keep, first, second)])
    with threads(1):  # The outputs name the model, so they must not depend on the hardware setting.
        outputs = torch.cat([network(part).double() for part in rows.split(_MIXED_ROWS)])
    step = 2 ** (outputs.max() - outputs.min()).log2().ceil() / _STEPS_IN_THE_SPREAD
    return [outputs.float(), (outputs / step).nan_to_num(0, 0, 0).round().long()]


def user_modules(model: Any) -> list[str]:
    """The modules, outside the usual libraries, of the classes and functions that a model is made of."""
    finder = _ModuleFinder(io.BytesIO())
    with suppress(Exception):  # A model that was never pickled may hold a lambda or an open file.
        finder.dump(model)
    known = _LIBRARIES | sys.stdlib_module_names
    return sorted(name for name in finder.modules if name.partition(".")[0] not in known)


class _ModuleFinder(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, part: Any) -> Any:
        if isinstance(name := getattr(part, "__module__", None), str):
            self.modules.add(name)
        return NotImplemented
