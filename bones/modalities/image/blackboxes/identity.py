"""What identifies an image model that runs the user's code, which may read any constant or file."""

import torch
from torch import Tensor, nn

from bones.support.runtime import stream, threads

_LEAST_MIXTURES, _AT_ONCE = 32, 8


@torch.no_grad()
def answers(network: nn.Module, x: Tensor, owners: Tensor, blank: Tensor) -> Tensor:
    """The logits on the instances [n, 3, H, W], on the `blank` image, and on instances with regions of it.

    `owners` [H, W] names each pixel's player.
    """
    rng, count = stream(0, "identity"), max(len(x), _LEAST_MIXTURES)
    keep = torch.from_numpy(rng.random((count, int(owners.max()) + 1)) < rng.random((count, 1)))
    with threads(1):  # The outputs name the model, so they must not depend on the hardware setting.
        logits = [network(images.clone()) for images in (blank, *x.split(_AT_ONCE))]
        for rows in torch.arange(count).split(_AT_ONCE):
            logits.append(network(torch.where(keep[rows][:, None, owners], x[rows % len(x)], blank)))
    return torch.cat(logits)
