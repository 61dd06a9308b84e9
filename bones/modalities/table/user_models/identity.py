"""What identifies a model whose answers come from the user's code, and so from any file that it reads."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from bones.support.errors import BonesError
from bones.support.runtime import stream, threads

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
    with threads(1):  # The outputs name the model, so they must not depend on the hardware setting.
        parts = [network(rows) for rows in torch.cat([x, stand_ins]).split(_MIXED_ROWS)]
        with suppress(BonesError):  # A failure on mixed rows is left to the run, which records it.
            parts.append(network(torch.where(keep, first, second)))
    outputs = torch.cat(parts).double()
    step = 2 ** (outputs.max() - outputs.min()).log2().ceil() / _STEPS_IN_THE_SPREAD
    return [outputs.float(), (outputs / step).nan_to_num(0, 0, 0).round().long()]
