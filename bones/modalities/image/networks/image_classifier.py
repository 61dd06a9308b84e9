"""An image classifier, and its evaluation with removed regions replaced by a baseline."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from bones.support.runtime import images_at_once


class ImageClassifier(nn.Module):
    """Maps RGB images [N, 3, H, W] from 0 to 1 to logits [N, C], by a timm backbone and a head.

    It applies the normalisation that the backbone expects. With `bf16`, the backbone runs in mixed precision.
    """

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
        """Returns the head's inputs: [N, F]."""
        with self.precision():
            return self.backbone(self.normalised(pixels)).to(self.mean.dtype)

    def normalised(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std

    def precision(self) -> torch.autocast:
        """Returns the autocast context for the backbone, which is enabled only with `bf16`."""
        return torch.autocast(self.mean.device.type, torch.bfloat16, enabled=self.bf16)

    def in_full_precision(self) -> "ImageClassifier":
        """Returns a float32 copy that shares these weights."""
        shallow = copy.copy(self)
        shallow.bf16 = False
        return shallow


class CoveredPixels(nn.Module):
    """Maps images [B, 1, 3, H, W] and coalitions [B, M, d] to logits [B, M, C], for any classifier.

    `owners` [H, W] holds each pixel's player. Removed pixels are replaced by those of `baseline`
    [1, 3, H, W].
    """

    owners: Tensor
    baseline: Tensor

    def __init__(self, classifier: nn.Module, owners: Tensor, baseline: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("owners", owners, persistent=False)
        self.register_buffer("baseline", baseline, persistent=False)

    def forward(self, x: Tensor, keep: Tensor) -> Tensor:
        coalitions, logits = keep.flatten(0, 1), []
        size = len(coalitions) if self.training else images_at_once(x.device)
        for rows in torch.arange(len(coalitions), device=x.device).split(size):
            shown = coalitions[rows][:, None, self.owners]
            logits.append(self.classifier(torch.where(shown, x[rows // keep.shape[1], 0], self.baseline)))
        return torch.cat(logits).unflatten(0, keep.shape[:2])
