"""Exact values and KernelSHAP on the paper's MLP."""

import ctypes
import time
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np
import torch
from torch import Tensor

from benchmarks.kernelshap import SEEDS, kernelshap_peers, race_kernelshap
from benchmarks.racing import agreed, lines, loader_of, race
from bones.games.enumeration import enumerate_games, join_halves
from bones.games.game import Game
from bones.games.kernels.compiler import compile_library
from bones.games.kernels.perceptron import TorchBlocks
from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import MarginalGame
from bones.modalities.table.blackboxes.mlp import MLP
from bones.models.networks.mlp import affine_layers
from bones.problem.plan import ProblemSpec
from bones.problem.problem import build_problem
from bones.problem.settings import ReferenceSettings

FLOP_PER_ROW = 2 * (64 * 64 + 64)  # The two later layers, if no unit were skipped.


PEAK_SOURCE = """
#ifdef __AVX512F__
enum { LANES = 16 };
#else
enum { LANES = 8 };
#endif
typedef float vector __attribute__((vector_size(4 * LANES)));
volatile float seed = 0.5f;
long multiply_adds(int threads) {
#pragma omp parallel num_threads(threads)
    {
        vector sums[12], factor = (vector){0} + seed;
        for (int i = 0; i < 12; i++) sums[i] = factor + (float)i;
        for (long n = 0; n < 50000000; n++)
            for (int i = 0; i < 12; i++) sums[i] = sums[i] * factor + factor;
        for (int i = 0; i < 12; i++) if (sums[i][0] < 0) seed = sums[i][1];
    }
    return 50000000L * 12 * LANES * threads;
}
"""


class Bench:
    """The default problem on one dataset, explained for the second class."""

    def __init__(self, name: str, instances: int, device: torch.device) -> None:
        spec = ProblemSpec(
            loader_of(name), MLP(), instances, reference=ReferenceSettings("none"), device=device
        )
        problem = build_problem(spec)
        self.model, self.x = problem.blackbox.model("probability"), problem.x
        self.background, self.exact_rows = problem.plan.background.to(device), problem.plan.exact_rows

    def games(self) -> dict[str, Game]:
        fast, blocks = (marginal_game(self.model, self.background) for _ in range(2))
        *hidden, (weight, bias) = affine_layers(self.model.network)[1:]
        layers = [(w.float(), b.float()) for w, b in [*hidden, (weight.diff(dim=0), bias.diff())]]
        blocks.kernel = TorchBlocks(layers, fast.chunk_rows)
        return {
            "BONES": fast,
            "torch blocks": blocks,
            "general path": MarginalGame(self.model, self.background, fast.chunk_rows),
        }

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Calls the model for the peers, in the chunks at which it is fastest."""
        chunks = torch.as_tensor(rows, device=self.x.device).split(2**20 if self.x.is_cuda else 8192)
        return torch.cat([self.model(chunk)[:, 1] for chunk in chunks]).double().cpu().numpy()


def peak_flops() -> float | None:
    if (library := compile_library(PEAK_SOURCE)) is None:
        return None
    library.multiply_adds.restype, rates = ctypes.c_long, []
    for _ in range(5):
        start = time.perf_counter()
        rates.append(2 * library.multiply_adds(torch.get_num_threads()) / (time.perf_counter() - start))
    return max(rates)


def share_of_peak(bench: Bench, seconds: float) -> dict[str, str]:
    if bench.x.is_cuda or (peak := peak_flops()) is None:
        return {}
    reached = FLOP_PER_ROW * bench.exact_rows / seconds
    return {"BONES": f"as dense work, {reached / peak:.0%} of the peak of {peak / 1e9:.0f} GFLOP/s"}


def exact(device: torch.device, instances: int = 100) -> Iterator[str]:
    for name in ("census", "magic", "wbc"):
        bench = Bench(name, instances, device)
        runners = {
            key: lambda _, g=game, b=bench: g.shapley_values(b.x)[..., 1]
            for key, game in bench.games().items()
        }
        if find_spec("shap"):
            import shap

            peer = shap.explainers.Exact(
                bench.predict, shap.maskers.Independent(bench.background.cpu().numpy())
            )
            runners["shap Exact"] = lambda _, p=peer, b=bench: p(b.x.cpu().numpy(), silent=True).values
        seconds, answers = race(runners, 3, device)
        yield from lines(
            f"exact, {name}: {agreed(answers, 1e-6)}",
            seconds,
            instances,
            "shap Exact",
            share_of_peak(bench, seconds["BONES"]),
        )


def plain_exact(bench: Bench) -> Tensor:
    """Enumerates the first instance's coalitions by passing every masked row through the network."""

    def evaluate(games: slice, low: Tensor, high: Tensor) -> Tensor:
        parts = join_halves(low, high).split(2**14 if bench.x.is_cuda else 64)
        rows = (torch.where(keep[:, None], bench.x[0], bench.background) for keep in parts)
        means = [bench.model(each)[..., 1].mean(1, dtype=torch.float64) for each in rows]
        return torch.cat(means).view(1, len(high), len(low), 1)

    return enumerate_games(evaluate, 1, bench.x.shape[1], 2**16, bench.x.device)[0, :, 0]


def credit(device: torch.device) -> Iterator[str]:
    """Our time depends on how many cells an instance shares with the background, so it is a mean of five."""
    import resource

    bench = Bench("credit", 5, device)
    game = marginal_game(bench.model, bench.background)
    seconds, answers = race(
        {"BONES": lambda _: game.shapley_values(bench.x)[0, :, 1]}, 1, device, bench.x.is_cuda
    )
    notes = share_of_peak(bench, seconds["BONES"])
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    plain, expected = race({"plain batched torch": lambda _: plain_exact(bench)}, 1, device, bench.x.is_cuda)
    title = f"exact, credit: {agreed(answers | expected, 1e-6)}; the process peaked at {memory:.2f} GB"
    yield from lines(title, {"BONES": seconds["BONES"] / 5} | plain, 1, "plain batched torch", notes)


def kernelshap(device: torch.device) -> Iterator[str]:
    for name, count in (("census", 30), ("credit", 10)):
        bench = Bench(name, count, device)
        yield from race_kernelshap(name, bench, bench.games(), kernelshap_peers(bench), SEEDS)
