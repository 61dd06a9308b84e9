"""An image's players."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from bones.games.players import Players


@dataclass(frozen=True)
class Regions(Players):
    """A grid of rectangles in reading order, cut at the same pixel `edges` across and down."""

    edges: tuple[int, ...]

    @classmethod
    def grid(cls, size: int, side: int, unit: int = 1) -> "Regions":
        """`side` x `side` regions, as even as cuts at multiples of `unit` pixels allow."""
        names = tuple(f"r{row}c{column}" for row, column in product(range(1, side + 1), repeat=2))
        return cls(names, (*(round(cut * (size // unit) / side) * unit for cut in range(side)), size))

    @property
    def side(self) -> int:
        """The number of regions across."""
        return len(self.edges) - 1

    @property
    def key(self) -> list[object]:
        return [self.edges]

    @property
    def map_shape(self) -> dict[str, int]:
        return {"height": self.edges[-1], "width": self.edges[-1]}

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

    def kept_inputs(self, keep: Tensor) -> Tensor:
        return keep[..., self.owners()]

    def per_input(self, parts: Tensor) -> Tensor:
        """[..., 3, H, W] -> [..., H, W]"""
        return parts.double().sum(-3)
