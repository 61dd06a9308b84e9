"""Any image model, with removed regions painted over."""

import torch
from torch import Tensor, nn

from bones.support.runtime import images_at_once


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
