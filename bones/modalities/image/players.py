"""The players of an image."""

from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from bones.games.players import Players


@dataclass(frozen=True)
class Regions(Players):
    """A grid of rectangles in row-major order, with the same pixel `edges` along both axes."""

    edges: tuple[int, ...]

    @classmethod
    def grid(cls, size: int, side: int, unit: int = 1) -> "Regions":
        """Builds `side` x `side` regions that are as equal as edges at multiples of `unit` pixels allow."""
        names = tuple(f"r{row}c{column}" for row, column in product(range(1, side + 1), repeat=2))
        return cls(names, (*(round(cut * (size // unit) / side) * unit for cut in range(side)), size))

    @property
    def side(self) -> int:
        """The number of regions along each axis."""
        return len(self.edges) - 1

    @property
    def key(self) -> list[object]:
        return [self.edges]

    @property
    def map_shape(self) -> dict[str, int]:
        return {"height": self.edges[-1], "width": self.edges[-1]}

    def owners(self, unit: int = 1) -> Tensor:
        """Returns the player of each square of `unit` pixels: [H / unit, W / unit]."""
        starts = torch.arange(self.edges[-1] // unit) * unit
        band = torch.bucketize(starts, torch.tensor(self.edges[1:]), right=True)
        return band[:, None] * self.side + band

    def bands(self) -> Tensor:
        """Returns a one-hot matrix [H, N] that assigns each pixel row, or column, to one of the N bands."""
        return torch.nn.functional.one_hot(self.owners()[0])

    def sums(self, pixels: Tensor) -> Tensor:
        """Sums pixels [..., H, W] by region: [..., d]."""
        bands = self.bands().to(pixels)
        return (bands.T @ pixels @ bands).flatten(-2)

    def kept_inputs(self, keep: Tensor) -> Tensor:
        return keep[..., self.owners()]

    def per_input(self, parts: Tensor) -> Tensor:
        """Sums attributions [..., 3, H, W] over the colour channels: [..., H, W]."""
        return parts.double().sum(-3)


@dataclass(frozen=True, eq=False)
class Segments(Players):
    """Regions of any shape. `pixels` [H, W] holds each pixel's player."""

    pixels: Tensor

    @classmethod
    def grid(cls, height: int, width: int, side: int) -> "Segments":
        """Builds the same `side` x `side` regions as `Regions.grid`, in an image that need not be square."""
        down, across = Regions.grid(height, side), Regions.grid(width, side)
        return cls(down.names, down.owners()[:, :1] + across.owners()[:1])

    @property
    def key(self) -> list[object]:
        return [self.pixels]

    def owners(self) -> Tensor:
        return self.pixels.clone()

    def kept_inputs(self, keep: Tensor) -> Tensor:
        return keep[..., self.pixels]

    def sums(self, pixels: Tensor) -> Tensor:
        """Sums pixels [..., H, W] by region: [..., d]."""
        totals = pixels.new_zeros(*pixels.shape[:-2], len(self))
        return totals.index_add_(-1, self.pixels.flatten().to(pixels.device), pixels.flatten(-2))

    def per_input(self, parts: Tensor) -> Tensor:
        """Sums attributions [..., channels, H, W] over the channels: [..., H, W]."""
        return parts.double().sum(-3)
