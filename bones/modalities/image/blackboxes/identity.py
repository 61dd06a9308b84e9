"""What identifies an image model that runs the user's code, which may read any constant or file."""

from typing import Any

import torch
from torch import Tensor, nn

from bones.blackboxes.own.recipes import OwnModel, PythonModel
from bones.modalities.table.blackboxes.identity import user_modules
from bones.runtime import stream, threads
from bones.versions import code_version

_VERSION = 1
_LIBRARIES = ("timm", "torchvision")
_LEAST_MIXTURES, _AT_ONCE = 32, 8


def user_code_version(own: OwnModel, model: Any) -> str:
    """The version of the user's source files that the model runs, or nothing if it runs none."""
    modules = [] if own.is_self_contained else user_modules(model)
    modules = [name for name in modules if name.partition(".")[0] not in _LIBRARIES]
    return code_version(own, _VERSION, modules) if modules or isinstance(own, PythonModel) else ""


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
