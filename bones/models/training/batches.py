"""Validation splits and mini-batches for training."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

_MAX_HELD_OUT = 512


def hold_out(rows: Tensor, rng: np.random.Generator, most: int = _MAX_HELD_OUT) -> tuple[Tensor, Tensor]:
    """Splits `rows` into training rows and up to a tenth of held-out rows, which select the best weights."""
    order = torch.from_numpy(rng.permutation(len(rows)))
    count = min(most, len(rows) // 10)
    return rows[order[count:]], rows[order[:count]]


def shuffled_batches(rows: int, size: int, rng: np.random.Generator) -> Iterator[Tensor]:
    """Yields row indices [size] indefinitely. Batches span epochs, so every batch is full."""
    queue = np.empty(0, dtype=np.int64)
    while True:
        while len(queue) < size:
            queue = np.concatenate([queue, rng.permutation(rows)])
        yield torch.from_numpy(queue[:size])
        queue = queue[size:]
