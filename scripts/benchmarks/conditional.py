"""Conditional values: errors against the exact truth, times beside shapiq's imputers, and Census."""

import time
from collections.abc import Iterator
from importlib.util import find_spec

import pandas as pd
import torch
from lightgbm import LGBMClassifier

import bones
from benchmarks.racing import loader_of
from bones.experiment.run import Result, run_experiment
from bones.explainers.refitted import Refitted
from bones.explainers.traditional.exact import Exact
from bones.modalities.table.blackboxes.formula import Formula
from bones.modalities.table.datasets.known import GaussianTable
from bones.problem.plan import ProblemSpec
from bones.problem.problem import build_problem
from bones.problem.settings import GameSettings
from bones.support.console import quietly
from bones.support.runtime import stream

INSTANCES, SEEDS, DRAWS = 250, 3, 100
# Each kind's peer, and its own draws in the race. Few draws of a forest match that peer's error.
PEERS = {
    "gaussian": ("shapiq_gaussian", DRAWS),
    "copula": ("shapiq_copula", DRAWS),
    "forest": ("shapiq_generative", 8),
}


def measured(
    kind: str, correlation: float, seed: int, draws: int, device: torch.device
) -> tuple[float, float]:
    """Returns the mean absolute error of all coalitions' values, and the seconds to fit and to explain."""
    game, table = (
        GameSettings("conditional", draws, conditional="known"),
        GaussianTable(correlation, seed=seed),
    )
    with quietly():
        problem = build_problem(ProblemSpec(table, Formula(), INSTANCES, game=game, device=device))
        found = run_experiment(problem, Refitted(Exact(), kind), {}, 1, 0)
    assert isinstance(found, Result) and problem.reference is not None
    seconds = found.metrics["train_seconds"] + INSTANCES * found.metrics["inference_seconds"]
    return (found.estimate.values - problem.reference).abs().mean().item(), seconds


def conditional(device: torch.device) -> Iterator[str]:
    for correlation in (0.5, 0.9):
        yield f"Correlation {correlation}: mean absolute errors on {SEEDS} tables, and a race on the first"
        for kind, (peer, draws) in PEERS.items():
            errors = [measured(kind, correlation, seed, DRAWS, device)[0] for seed in range(SEEDS)]
            yield f"  {kind}: {', '.join(f'{each:.3f}' for each in errors)}"
            if find_spec("shapiq"):
                own, other = (
                    measured(name, correlation, 0, count, device)
                    for name, count in ((kind, draws), (peer, DRAWS))
                )
                race = f"{own[0]:.3f} in {own[1]:.1f} s; {peer} {other[0]:.3f} in {other[1]:.1f} s"
                yield f"    with {draws} draws {race}; {own[1] / other[1]:.2f} of its time"
    yield on_census()


def on_census() -> str:
    dataset = loader_of("census").load(stream(0, "split"))
    rows = pd.DataFrame(
        torch.cat([dataset.train.x, dataset.validation.x[:100]]).numpy(), columns=dataset.columns
    )
    rows = rows.astype(
        {name: "category" for name, is_coded in zip(rows, dataset.categorical, strict=True) if is_coded}
    )
    model = LGBMClassifier(verbose=-1, n_jobs=torch.get_num_threads()).fit(
        rows[:-100], dataset.train.labels.numpy()
    )
    start = time.perf_counter()
    with quietly():
        found = bones.explain(model, rows[-100:], rows[:-100], removal="conditional", conditional="forest")
    seconds = time.perf_counter() - start
    return f"100 rows of Census on LightGBM, with a forest and all errors: {seconds:.0f} s by {found.method}"
