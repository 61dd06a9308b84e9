"""A user's model as a torch module of our own."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from bones.models.networks.mlp import Cast, affine_layers
from bones.models.networks.returned import main_output
from bones.support.errors import reworded

_ACTIVATIONS = ("sigmoid", "softmax", "special_expit")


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

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = lambda rows: function(rows)

    def forward(self, rows: Tensor) -> Tensor:
        return self.function(rows)


class UserModule(nn.Module):
    """The `inner` module, with its main output as one tensor in at least float32, and its errors reworded."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, rows: Tensor) -> Tensor:
        # A row by itself goes in twice, since `squeeze()` anywhere in the model would drop its axis.
        batch = torch.cat([rows, rows]) if len(rows) == 1 else rows
        with reworded(f"The model does not take the data, of shape {list(rows.shape)}"):
            outputs = main_output(self.inner(batch), len(batch))
            outputs = outputs if isinstance(outputs, Tensor) else torch.tensor(outputs, device=rows.device)
        outputs = outputs if outputs.dtype in (torch.float32, torch.float64) else outputs.float()
        return outputs[:1] if len(rows) == 1 else outputs


@torch.no_grad()
def frozen_copy(module: nn.Module) -> nn.Sequential:
    """A copy in evaluation mode, so that the user's own keeps its mode and its running statistics."""
    # Weight norm, pruning and stored activations leave computed tensors behind, which torch will not copy.
    attributes = tree_leaves([vars(part) for part in module.modules()])
    computed = {
        id(each): each.clone() for each in attributes if isinstance(each, Tensor) and not each.is_leaf
    }
    with reworded("The model cannot be copied. Give a function that calls it, with takes='tensor'"):
        twin = copy.deepcopy(module, computed)
    for part in twin.modules():  # A plain attribute would stay behind when the module moves to a device.
        for name in [name for name, value in vars(part).items() if isinstance(value, Tensor)]:
            part.register_buffer(name, vars(part).pop(name), persistent=False)
    for parameter in twin.cpu().eval().parameters():
        parameter.requires_grad_(False)
    states = (each for each in twin.state_dict().values() if isinstance(each, Tensor))
    floats = (tensor.dtype for tensor in states if tensor.is_floating_point())
    cast = Cast(getattr(twin, "input_dtype", None) or next(floats, torch.float32))
    return nn.Sequential(cast, twin if affine_layers(nn.Sequential(cast, twin)) else UserModule(twin))


class BeforeLastActivation(nn.Module):
    """Rows [N, ...] -> the input [N, K] of the last sigmoid or softmax that the `frozen` copy applies."""

    def __init__(self, frozen: nn.Module) -> None:
        super().__init__()
        self.frozen = frozen

    def forward(self, rows: Tensor) -> Tensor:
        with _Watcher() as watcher:
            self.frozen(rows)
        return watcher.scores.reshape(max(2, len(rows)), -1)[: len(rows)]  # A single row goes in twice.


class _Watcher(TorchFunctionMode):
    scores: Tensor

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(function, "__name__", "") in _ACTIVATIONS and args:
            self.scores = args[0]
        return function(*args, **(kwargs or {}))
