"""Reads a torch model's scores before the sigmoid or softmax that rounds them, wherever that is called."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_ACTIVATIONS = ("sigmoid", "softmax", "special_expit")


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
