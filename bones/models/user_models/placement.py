"""Moves a user's torch model to a device, or leaves it on the one that its code requires."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn

from bones.support.console import warn
from bones.support.errors import BonesError, describe
from bones.support.runtime import CPU

Tried = TypeVar("Tried")


class Pinned(nn.Module):
    """A module that stays on its `device`. Rows are moved there and outputs back, differentiably."""

    def __init__(self, module: nn.Module, device: torch.device) -> None:
        super().__init__()
        self.module, self.device = module, device

    def forward(self, rows: Tensor) -> Any:
        outputs = self.module(rows.to(self.device))
        return outputs.to(rows.device) if isinstance(outputs, Tensor) else outputs

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Ignores `to` and `cpu`, which call this."""
        return self


def tried_on_cpu_or_gpu(model: nn.Module, attempt: Callable[[nn.Module], Tried]) -> Tried:
    """Runs `attempt`, which evaluates the model on the CPU. If it fails, it is retried on a GPU in use."""
    try:
        return attempt(model)
    except BonesError:
        if torch.cuda.is_initialized():
            with suppress(BonesError):
                return attempt(Pinned(model, torch.device("cuda", torch.cuda.current_device())))
        raise


@torch.no_grad()
def placed(module: nn.Module, rows: Tensor, device: torch.device) -> nn.Module:
    """Returns a module for inputs on `device`. It stays on the CPU if it fails there on the sample `rows`."""
    if device.type == "cpu":
        return module
    try:
        module.to(device)(rows.to(device, copy=True))
    except Exception as error:
        warn(f"the model stays on the CPU, since it fails on the GPU ({describe(error)[:200]}).")
        return Pinned(module.cpu(), CPU)
    return module
