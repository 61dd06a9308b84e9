"""The order in which training takes its rows."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_MOST_HELD_OUT = 512


def hold_out(rows: Tensor, rng: np.random.Generator, most: int = _MOST_HELD_OUT) -> tuple[Tensor, Tensor]:
    """Rows to train on, and up to a tenth of them kept back to choose the best weights."""
    order = torch.from_numpy(rng.permutation(len(rows)))
    count = min(most, len(rows) // 10)
    return rows[order[count:]], rows[order[:count]]


def shuffled_batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """Row numbers [size], epoch after epoch without end. Batches span epochs, so every one is full."""
    queue = np.empty(0, dtype=np.int64)
    while True:
        while len(queue) < size:
            queue = np.concatenate([queue, rng.permutation(rows)])
        yield torch.from_numpy(queue[:size])
        queue = queue[size:]
