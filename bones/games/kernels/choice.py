"""Picks the fastest kernel that works here."""

from importlib.util import find_spec

import torch

from bones.console import warn
from bones.errors import describe
from bones.games.kernels.blocks import Kernel, TorchBlocks
from bones.games.kernels.compiled import CompiledTiles, perceptron_library
from bones.networks.mlp import Layers
from bones.runtime import stream

# Past these, a tile outgrows the fast memory, and the libraries' matrix products are as quick.
_WIDEST_COMPILED, _WIDEST_FUSED = 512, 128


def kernel_for(layers: Layers, rows: int) -> Kernel:
    """A kernel that was built on this machine must first agree with torch, on a small trial."""
    plain, width = TorchBlocks(layers, rows), layers[0][0].shape[1]
    try:
        if (fast := _fast_kernel(layers)) is None:
            return plain
        rng, like = stream(0, "kernel"), layers[0][0]
        shapes = (1, 3, 70), (2, 3, width), (2, 2, width)
        trial = [torch.from_numpy(rng.normal(size=shape)).to(like) for shape in shapes]
        expected = plain(*trial)
        if not (fast(*trial) - expected).abs().max() <= 1e-5 * expected.abs().max():  # NaN fails too.
            raise ArithmeticError("it disagrees with torch")
    except Exception as error:
        warn(f"the perceptron's fast kernel is not used ({describe(error)[:200]}).")
        return plain
    return fast


def _fast_kernel(layers: Layers) -> Kernel | None:
    widest, device = max(weight.shape[1] for weight, _ in layers), layers[0][0].device
    if device.type == "cpu" and widest <= _WIDEST_COMPILED and perceptron_library():
        return CompiledTiles(layers)
    has_tf32 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    if has_tf32 and widest <= _WIDEST_FUSED and find_spec("triton"):
        from bones.games.kernels.fused import FusedTiles

        return FusedTiles(layers)
    return None
