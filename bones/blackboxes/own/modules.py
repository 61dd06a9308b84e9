"""A user's model as a torch module of our own."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from bones.networks.mlp import Cast


@dataclass(frozen=True)
class Estimator:
    """A `model`, and how a game's rows [N, columns] are `given` to it: with these `columns`, in order."""

    model: Any
    given: Callable[[NDArray[np.float64]], Any]
    columns: Sequence[int]


@dataclass(frozen=True)
class Predictor:
    """`module` maps instances [N, ...] to whatever the model gives. `classes` name its outputs.

    `estimator` is for a table's model that has methods to predict with.
    """

    module: nn.Module
    classes: Sequence[Any] | None = None
    estimator: Estimator | None = None


class TensorFunction(nn.Module):
    """A function of tensors, as a module. Copies of the module call the same function."""

    def __init__(self, function: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.function = lambda rows: function(rows)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return self.function(rows)


def frozen_copy(module: nn.Module) -> nn.Sequential:
    """A copy in evaluation mode, so that the user's own keeps its mode and its running statistics."""
    twin = copy.deepcopy(module)
    for part in twin.modules():  # A plain attribute would stay behind when the module moves to a device.
        for name in [name for name, value in vars(part).items() if isinstance(value, torch.Tensor)]:
            part.register_buffer(name, vars(part).pop(name), persistent=False)
    twin.cpu().eval().requires_grad_(False)
    floats = (tensor.dtype for tensor in twin.state_dict().values() if tensor.is_floating_point())
    return nn.Sequential(Cast(getattr(twin, "input_dtype", None) or next(floats, torch.float32)), twin)
