"""An image's players."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor


@dataclass(frozen=True)
class Regions:
    """A grid of rectangles in reading order, cut at the same pixel `edges` across and down."""

    edges: tuple[int, ...]

    @classmethod
    def grid(cls, size: int, side: int, unit: int = 1) -> "Regions":
        """`side` x `side` regions, as even as cuts at multiples of `unit` pixels allow."""
        return cls((*(round(cut * (size // unit) / side) * unit for cut in range(side)), size))

    @property
    def side(self) -> int:
        return len(self.edges) - 1

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(f"r{row}c{column}" for row, column in product(range(1, self.side + 1), repeat=2))

    def owners(self, unit: int = 1) -> Tensor:
        """The player that holds each square of `unit` pixels: [H / unit, W / unit]."""
        starts = torch.arange(self.edges[-1] // unit) * unit
        band = torch.bucketize(starts, torch.tensor(self.edges[1:]), right=True)
        return band[:, None] * self.side + band

    def bands(self) -> Tensor:
        """Which of the N bands each row, or each column, of pixels lies in: [H, N], ones and zeros."""
        return torch.nn.functional.one_hot(self.owners()[0])

    def sums(self, pixels: Tensor) -> Tensor:
        """[..., H, W] -> [..., d]"""
        bands = self.bands().to(pixels)
        return (bands.T @ pixels @ bands).flatten(-2)

    def spread(self, values: Tensor) -> Tensor:
        """[..., d] -> [..., H, W], even within each region and with the same sums."""
        owners = self.owners().to(values.device)
        return (values / owners.flatten().bincount())[..., owners]
