"""What the row-wise estimator's bookkeeping costs, beside KernelSHAP on the same model rows."""

from collections.abc import Iterator
from statistics import median

import torch

from benchmarks.racing import lines, loader_of
from bones.experiment.run import run_experiment
from bones.explainers.traditional.kernelshap import KernelSHAP
from bones.explainers.traditional.rowwise import RowWise
from bones.modalities.table.blackboxes.mlp import MLP
from bones.problem.plan import ProblemSpec
from bones.problem.problem import build_problem
from bones.problem.settings import ReferenceSettings

BUDGET, INSTANCES, SEEDS = 128, 100, 7


def rowwise(device: torch.device) -> Iterator[str]:
    methods = {"kernelshap": KernelSHAP, "rowwise": RowWise}
    for name in ("wbc", "census", "magic", "credit"):
        spec = ProblemSpec(
            loader_of(name), MLP(), INSTANCES, reference=ReferenceSettings("none"), device=device
        )
        problem = build_problem(spec)
        runs = [
            {
                key: run_experiment(problem, method(), {}, BUDGET, seed).metrics
                for key, method in methods.items()
            }
            for seed in range(SEEDS)
        ]
        seconds = {key: median(run[key]["inference_seconds"] for run in runs) for key in methods}
        fit = f"after a fit of {median(run['rowwise']['train_seconds'] for run in runs):.2f} s"
        yield from lines(f"budget={BUDGET}, {name}", seconds, 1, "rowwise", {"rowwise": fit})
