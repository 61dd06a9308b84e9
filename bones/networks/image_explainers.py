"""The networks that neural explainers train on images: (inputs, totals [B, C]) -> attributions [B, d, C]."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from bones.networks.image_classifier import ImageClassifier


class RegionSums(nn.Module):
    """Maps of scores [B, 1 + C, h, h] -> attributions [B, d, C]. `bands` [H, N] marks each row's region.

    The first map shares out every class's total alike, so that an image of any class teaches them all
    where objects are. The others add what is particular to one class.
    """

    bands: Tensor

    def __init__(self, bands: Tensor) -> None:
        super().__init__()
        self.register_buffer("bands", bands.float())

    def forward(self, scores: Tensor, totals: Tensor) -> Tensor:
        cells = scores.shape[-1]
        shares = functional.adaptive_avg_pool1d(self.bands.T, cells) / cells
        sums = (shares @ scores.float() @ shares.T).flatten(2).mT
        return sums[..., :1] * totals.float()[:, None] + sums[..., 1:]


class TokenExplainer(nn.Module):
    """One transformer block and a per-token MLP, on a ViT's last tokens [B, P, W].

    With a `backbone`, the inputs are images and the backbone trains too.
    """

    def __init__(
        self, like: ImageClassifier, backbone: ImageClassifier | None, bands: Tensor, classes: int, width: int
    ) -> None:
        from timm.models.vision_transformer import Block

        super().__init__()
        vit = like.backbone
        self.backbone, self.prefix, self.bf16 = backbone, vit.num_prefix_tokens, like.bf16
        self.block = Block(vit.embed_dim, vit.blocks[0].attn.num_heads, qkv_bias=True)
        self.norm = nn.LayerNorm(vit.embed_dim)
        self.mlp = nn.Sequential(
            nn.Linear(2 * vit.embed_dim, width), nn.GELU(), _zeroed(nn.Linear(width, 1 + classes))
        )
        self.sums = RegionSums(bands)

    def forward(self, inputs: Tensor, totals: Tensor) -> Tensor:
        tokens = inputs.float() if self.backbone is None else last_tokens(self.backbone, inputs).float()
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self.bf16):
            tokens = self.norm(self.block(tokens))
            patches = tokens[:, self.prefix :]
            scores = self.mlp(torch.cat([patches, patches * tokens[:, :1]], dim=2))
        side = round(patches.shape[1] ** 0.5)
        return self.sums(scores.mT.unflatten(2, (side, side)), totals)


def last_tokens(classifier: ImageClassifier, pixels: Tensor) -> Tensor:
    with classifier.precision():
        return classifier.backbone.forward_features(classifier.normalised(pixels))


class UNet(nn.Module):
    """Ronneberger et al. (2015), on images [B, 3, H, H] from 0 to 1. Its maps are at half their size."""

    def __init__(self, bands: Tensor, classes: int, width: int, depth: int) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(depth + 1)]
        steps = list(pairwise(widths))
        self.stem = _convolutions(5, width, stride=2)
        self.downs = nn.ModuleList(_convolutions(fine, coarse, stride=2) for fine, coarse in steps)
        self.ups = nn.ModuleList(_convolutions(fine + coarse, fine) for fine, coarse in reversed(steps))
        self.last = _zeroed(nn.Conv2d(width, 1 + classes, 1))
        self.sums = RegionSums(bands)

    def forward(self, pixels: Tensor, totals: Tensor) -> Tensor:
        # Convolutions cannot tell where they are, and a region's place matters to its value.
        across = torch.linspace(-1, 1, pixels.shape[-1], device=pixels.device).expand_as(pixels[:, :1])
        levels = [self.stem(torch.cat([4 * pixels.float() - 2, across, across.mT], dim=1))]
        for down in self.downs:
            levels.append(down(levels[-1]))
        maps = levels.pop()
        for up, skipped in zip(self.ups, reversed(levels), strict=True):
            maps = up(torch.cat([skipped, functional.interpolate(maps, skipped.shape[2:])], dim=1))
        return self.sums(self.last(maps), totals)


def _convolutions(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
        *(nn.Conv2d(outputs, outputs, 3, padding=1), nn.GroupNorm(1, outputs), nn.SiLU()),
    )


def _zeroed(layer: nn.Module) -> nn.Module:
    """Training then starts from equal values."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
