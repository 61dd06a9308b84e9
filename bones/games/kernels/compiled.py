"""In C, compiled for this processor."""

import copy
import ctypes
import math
from importlib.resources import files

import torch
from torch import Tensor

from bones.games.kernels.compiler import compile_library
from bones.models.networks.mlp import Layers

_PADDING = 64  # As in perceptron.c.


def perceptron_library() -> ctypes.CDLL | None:
    """The compiled `perceptron.c`, or None without a compiler."""
    return compile_library((files("bones.games.kernels") / "perceptron.c").read_text(encoding="utf-8"))


class CompiledTiles:
    """The kernel in C, on tiles of up to 64 model rows."""

    def __init__(self, layers: Layers) -> None:
        parts = [part.flatten() for weight, bias in layers for part in (weight.T, bias)]
        parts += [weight.flatten() for weight, _ in layers[-2:-1]]
        self.later = torch.cat([*parts, torch.zeros(_PADDING)]).float()
        self.widths = [layers[0][0].shape[1], *(len(bias) for _, bias in layers)]
        self.library = perceptron_library()

    def __call__(self, inputs: Tensor, weights: Tensor, biases: Tensor) -> Tensor:
        (games, each, width), (shared, given, columns) = biases.shape, inputs.shape
        assert self.library and weights.shape == (games, given, width) and width == self.widths[0]
        assert games % shared == 0
        logits = torch.empty(games, each, self.widths[-1], columns, dtype=torch.float32)
        arrays = [part.float().contiguous() for part in (inputs, weights, biases)]
        arrays += [self.later, torch.tensor(self.widths), logits]
        room = _PADDING * math.ceil(max(given, *self.widths) / _PADDING)
        sizes = len(self.widths) - 1, room, shared, given, columns, games, each
        addresses = (ctypes.c_void_p(array.data_ptr()) for array in arrays)
        if self.library.perceptron(*addresses, *map(ctypes.c_int64, (*sizes, torch.get_num_threads()))):
            raise MemoryError
        return logits

    def __deepcopy__(self, memo: dict[int, object]) -> "CompiledTiles":
        """A loaded library cannot be copied, so the twin shares it."""
        twin = copy.copy(self)
        twin.later = copy.deepcopy(self.later, memo)
        return twin
