"""Random coalitions, drawn on the host.

Samplers that take `streams` use one generator per instance, so an instance's coalitions do not depend
on which other instances are explained with it.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Streams = Sequence[np.random.Generator]


def uniforms(streams: Streams, *shape: int) -> NDArray[np.float64]:
    """Returns uniform noise [B, *shape], with one stream per instance."""
    return np.stack([rng.random(shape) for rng in streams])


def shapley_kernel_coalitions(noise: NDArray[np.float64]) -> Tensor:
    """Maps uniform noise [..., d + 1] to independent coalitions [..., d] with sizes ~ 1 / (s (d - s))."""
    keys, players = noise[..., 1:], noise.shape[-1] - 1
    sizes = np.arange(1, players)
    cumulative = np.cumsum(1 / (sizes * (players - sizes)))
    last_member = np.searchsorted(cumulative[:-1], noise[..., :1] * cumulative[-1], side="right")
    return torch.from_numpy(keys <= np.take_along_axis(np.sort(keys), last_member, axis=-1))


def uniform_size_coalitions(rng: np.random.Generator, instances: int, each: int, players: int) -> Tensor:
    """Draws coalitions [B, M, d], each with its own inclusion rate, so that all sizes are equally likely."""
    rates = rng.random((instances, each, 1))
    return torch.from_numpy(rng.random((instances, each, players)) < rates)


def with_complements(keep: Tensor) -> Tensor:
    """Appends the complements to the coalitions [B, n, d], which gives [B, 2 n, d]."""
    return torch.cat([keep, ~keep], dim=1)


def odd_part(values: Tensor) -> Tensor:
    """Maps the values [B, 2 n, ...] of `with_complements` to (v(S) - v(not S)) / 2, which is [B, n, ...]."""
    coalitions, complements = values.chunk(2, dim=1)
    return (coalitions - complements) / 2


def inner_prefixes(positions: Tensor) -> Tensor:
    """Maps positions in a permutation [..., d] to its prefixes of 1 to d - 1 players, [..., d - 1, d]."""
    lengths = torch.arange(1, positions.shape[-1], device=positions.device)
    return positions[..., None, :] < lengths[:, None]
