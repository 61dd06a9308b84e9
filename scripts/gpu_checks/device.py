"""The device itself: its arithmetic, clock, random numbers and memory, and a user's module on it."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from bones.games.players import Groups
from bones.models.model import Model
from bones.models.user_models.placement import Pinned, placed
from bones.support.runtime import Stopwatch, seeded_torch, stream
from gpu_checks.runner import FLOAT32, Check, Context, Measurement, against_cpu, require, timed
from gpu_checks.synthetic import mlp, normal, table_game


def without_tf32(operation: Callable[..., Tensor], shapes: list[list[int]], context: Context) -> Measurement:
    """Checks that BONES disables the user's TF32 while it works, and enables it again afterwards."""
    operands = [normal(f"operand {at}", *shape).float() for at, shape in enumerate(shapes)]
    expected, before = operation(*(each.double() for each in operands)), torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("high")
    try:
        prepare = lambda device: partial(operation, *(each.to(device) for each in operands))  # noqa: E731
        measured = against_cpu(context, prepare, FLOAT32, expected)
        require(torch.get_float32_matmul_precision() == "high", "the user's setting was not restored")
    finally:
        torch.set_float32_matmul_precision(before)
    return measured


def clock(context: Context) -> Measurement:
    """Compares the stopwatch with CUDA's events. It must wait for its own work, and omit earlier work."""
    context.require_gpu()
    matrix = normal("clock", 4096, 4096).float().to(context.device)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def enqueue() -> None:
        for _ in range(100):
            matrix @ matrix

    enqueue()
    with (stopwatch := Stopwatch(context.device)).running():
        start.record()
        enqueue()
        end.record()
    end.synchronize()
    return Measurement(abs(1000 * stopwatch.seconds / start.elapsed_time(end) - 1), 0.05, stopwatch.seconds)


def seeds(context: Context) -> Measurement:
    """A seed repeats the device's random numbers, and leaves the user's generator as it was."""

    def draw(seed: int) -> Tensor:
        with seeded_torch(stream(seed, "dropout")):
            return torch.rand(1000, device=context.device)

    torch.manual_seed(0)
    expected = torch.rand(1000, device=context.device)
    torch.manual_seed(0)
    first, seconds = timed(lambda _: partial(draw, 0), context.device)
    require(not torch.equal(first, draw(1).cpu().double()), "two seeds give the same numbers")
    return Measurement((torch.rand(1000, device=context.device) - expected).abs().max().item(), 0, seconds)


def memory(widths: tuple[int, ...], context: Context) -> Measurement:
    """The error is the share of the GPU's memory that exact values take at their peak, on 12 groups."""
    context.require_gpu()
    device, columns = context.device, widths[0]
    players = Groups(tuple("abcdefghijkl"), tuple(column % 12 for column in range(columns)))
    x, background = normal("x", 8, columns).to(device), normal("background", context.size(512, 4), columns)
    game = table_game(Model(mlp(widths, nn.Tanh)), background, device, players)
    torch.cuda.reset_peak_memory_stats(device)
    values, seconds = timed(lambda _: partial(game.shapley_values, x), device)
    share = torch.cuda.max_memory_allocated(device) / torch.cuda.get_device_properties(device).total_memory
    require((values.sum(1) - game.totals(x).cpu()).abs().max() < FLOAT32, "the values miss their totals")
    return Measurement(share, 0.25, seconds, note=f"{game.chunk_rows:,} rows a chunk")


class TiedToCpu(nn.Module):
    """A user's module whose code makes a tensor on the CPU, wherever its rows are."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, rows: Tensor) -> Tensor:
        return self.network(rows * torch.linspace(1, 2, rows.shape[1]))


def users_module(is_tied: bool, context: Context) -> Measurement:
    x, background = normal("x", 4, 8), normal("background", 20, 8)

    def prepare(device: torch.device) -> Callable[[], Tensor]:
        network = mlp((8, 32, 3), nn.GELU)
        module = placed(TiedToCpu(network) if is_tied else network, x, device)
        require(
            isinstance(module, Pinned) == (is_tied and device.type == "cuda"), "it is on the wrong device"
        )
        return partial(table_game(Model(module), background, device).shapley_values, x.to(device))

    return against_cpu(context, prepare, FLOAT32)


CHECKS: dict[str, Check] = {
    "device/products without TF32": partial(without_tf32, torch.matmul, [[512, 512]] * 2),
    "device/convolutions without TF32": partial(
        without_tf32, torch.conv2d, [[8, 64, 32, 32], [64, 64, 3, 3]]
    ),
    "device/clock": clock,
    "device/seeds": seeds,
    "device/memory of a wide network": partial(memory, (24, 4096, 2)),
    "device/memory of a wide table": partial(memory, (1000, 16, 2)),
    "device/user's module": partial(users_module, False),
    "device/user's module tied to the CPU": partial(users_module, True),
}
