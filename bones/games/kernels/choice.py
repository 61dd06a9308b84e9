"""Picks the fastest kernel that works here."""

from importlib.util import find_spec

import torch
from torch import Tensor

from bones.games.kernels.blocks import Kernel, TorchBlocks
from bones.games.kernels.compiled import CompiledTiles, perceptron_library
from bones.models.networks.mlp import Layers
from bones.support.console import warn
from bones.support.errors import describe
from bones.support.runtime import Stopwatch, stream

# Past these, a tile outgrows the fast memory, and the libraries' matrix products are as quick.
_WIDEST_COMPILED, _WIDEST_FUSED = 512, 128
_RACE_ROWS, _RACE_ROUNDS = 2**18, 4


def kernel_for(layers: Layers, rows: int) -> Kernel:
    """A kernel that was built on this machine must first agree with torch, and on a GPU also beat it."""
    plain, like = TorchBlocks(layers, rows), layers[0][0]
    try:
        if (fast := _fast_kernel(layers)) is None:
            return plain
        trial = _arguments(like, games=2, biases=2, columns=70)
        expected = plain(*trial)
        if not (fast(*trial) - expected).abs().max() <= 1e-5 * expected.abs().max():  # NaN fails too.
            raise ArithmeticError("it disagrees with torch")
        if like.is_cuda:  # On some cards a wide layer does not fit in the registers, and torch is quicker.
            race = _arguments(like, games=1, biases=max(1, min(rows, _RACE_ROWS) // 256), columns=256)
            if _least_seconds(fast, race) > _least_seconds(plain, race):
                raise RuntimeError("it is slower than torch on this GPU")
    except Exception as error:
        warn(f"the perceptron's fast kernel is not used ({describe(error)[:200]}).")
        return plain
    return fast


def _arguments(like: Tensor, games: int, biases: int, columns: int) -> list[Tensor]:
    """Random arguments for a kernel whose first weights are `like` [out, H]."""
    rng, width = stream(0, "kernel"), like.shape[1]
    shapes = (1, 3, columns), (games, 3, width), (games, biases, width)
    return [torch.from_numpy(rng.normal(size=shape)).to(like) for shape in shapes]


def _least_seconds(kernel: Kernel, arguments: list[Tensor]) -> float:
    clocks = [Stopwatch(arguments[0].device) for _ in range(_RACE_ROUNDS)]
    for clock in clocks:
        with clock.running():
            kernel(*arguments)
    return min(clock.seconds for clock in clocks)


def _fast_kernel(layers: Layers) -> Kernel | None:
    widest, device = max(weight.shape[1] for weight, _ in layers), layers[0][0].device
    if device.type == "cpu" and widest <= _WIDEST_COMPILED and perceptron_library():
        return CompiledTiles(layers)
    has_tf32 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    if has_tf32 and widest <= _WIDEST_FUSED and find_spec("triton"):
        from bones.games.kernels.fused import FusedTiles

        return FusedTiles(layers)
    return None
