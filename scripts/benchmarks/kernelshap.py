"""Our KernelSHAP beside the peers'. A `bench` has `x`, `background`, `model` and `predict`."""

from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from benchmarks.racing import lines, race
from bones.explainers.base import Task
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.games.game import Game
from bones.support.runtime import (
    stream,
)

BUDGET, SEEDS = 512, 5


def kernelshap_peers(bench: Any) -> dict[str, Callable[[int], Any]]:
    x, background, peers = bench.x.cpu().numpy(), bench.background.cpu().numpy(), {}
    if find_spec("shap"):
        import shap

        explainer = shap.KernelExplainer(bench.predict, background)

        def by_shap(seed: int) -> Any:
            np.random.seed(seed)
            return explainer.shap_values(x, nsamples=BUDGET - 2, l1_reg=0, silent=True)

        peers["shap"] = by_shap
    if find_spec("shapiq"):
        import shapiq

        imputer = shapiq.MarginalImputer(
            bench.predict, background, sample_size=len(background), joint_marginal_distribution=True
        )

        def by_shapiq(seed: int) -> Any:
            approximator = shapiq.KernelSHAP(x.shape[1], pairing_trick=True, random_state=seed)
            return np.stack(
                [approximator.approximate(BUDGET, imputer.fit(row)).get_n_order_values(1) for row in x]
            )

        peers["shapiq"] = by_shapiq
    return peers


def race_kernelshap(
    name: str, bench: Any, games: dict[str, Game], peers: dict[str, Callable[[int], Any]], seeds: int
) -> Iterator[str]:
    target = torch.ones(len(bench.x), dtype=torch.long, device=bench.x.device)
    tasks = {key: Task(game, bench.model, bench.background, bench.x, BUDGET) for key, game in games.items()}
    runners = {
        key: lambda seed, t=task: KernelSHAP().explain(t, bench.x, target, stream(seed, "explain")).values
        for key, task in tasks.items()
    }
    seconds, answers = race(runners | peers, seeds, bench.x.device)
    truth = games["BONES"].shapley_values(bench.x)[..., 1].cpu()
    errors = {key: (torch.stack(each) - truth).abs().sum(2).mean(1) for key, each in answers.items()}
    notes = {key: f"L1 {each.mean():.5f} +- {each.std() / seeds**0.5:.5f}" for key, each in errors.items()}
    if max(each.mean() for each in errors.values()) > 0.25 * truth.abs().sum(1).mean():
        raise SystemExit(f"An estimate is far from the exact values: {notes}")
    fastest = min(peers, key=seconds.get, default=None)
    yield from lines(f"KernelSHAP at {BUDGET}, {name}", seconds, len(bench.x), fastest, notes)
