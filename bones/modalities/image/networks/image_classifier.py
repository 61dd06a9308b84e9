"""A timm backbone and a head, behind the normalisation that the backbone expects."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn


class ImageClassifier(nn.Module):
    """RGB from 0 to 1 [N, 3, H, W] -> logits [N, C]. With `bf16`, the backbone runs in mixed precision."""

    mean: Tensor
    std: Tensor
    backbone: Any

    def __init__(
        self, backbone: nn.Module, head: nn.Module, mean: Sequence[float], std: Sequence[float], bf16: bool
    ) -> None:
        super().__init__()
        self.backbone, self.head, self.bf16 = backbone, head, bf16
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32)[:, None, None])
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32)[:, None, None])

    def forward(self, pixels: Tensor) -> Tensor:
        return self.head(self.features(pixels))

    def features(self, pixels: Tensor) -> Tensor:
        """What the head reads: [N, F]."""
        with self.precision():
            return self.backbone(self.normalised(pixels)).to(self.mean.dtype)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def precision(self) -> torch.autocast:
        """The context in which the backbone runs: bf16 autocast, or none."""
        return torch.autocast(self.mean.device.type, torch.bfloat16, enabled=self.bf16)

    def in_full_precision(self) -> "ImageClassifier":
        """A twin that shares these weights."""
        twin = copy.copy(self)
        twin.bf16 = False
        return twin
