"""FastSHAP's network for images when it is trained from scratch."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bones.modalities.image.networks.region_maps import region_sums, zero_initialised


class UNet(nn.Module):
    """A U-Net (Ronneberger et al., 2015) from (images [B, 3, H, H], totals [B, C]) to attributions [B, d, C].

    Its first output map splits the total of every class, so that each image trains the localisation for all
    classes. The other maps add class-specific terms.
    """

    bands: Tensor

    def __init__(self, bands: Tensor, classes: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        steps = list(pairwise(widths))
        self.stem = _convolutions(5, width, stride=2)
        self.downs = nn.ModuleList(_convolutions(fine, coarse, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(_convolutions(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.last = zero_initialised(nn.Conv2d(width, 1 + classes, 1))
        self.register_buffer("bands", bands)

    def forward(self, pixels: Tensor, totals: Tensor) -> Tensor:
        # Convolutions are translation equivariant, but a region's value depends on its position.
        across = torch.linspace(-1, 1, pixels.shape[-1], device=pixels.device).expand_as(pixels[:, :1])
        levels = [self.stem(torch.cat([4 * pixels.float() - 2, across, across.mT], dim=1))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        maps = levels.pop()
        for up, skipped in zip(self.ups, reversed(levels), strict=True):
            maps = up(torch.cat([skipped, functional.interpolate(maps, skipped.shape[2:])], dim=1))
        sums = region_sums(self.last(maps), self.bands)
        return sums[..., :1] * totals.float()[:, None] + sums[..., 1:]


def _convolutions(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
    )
