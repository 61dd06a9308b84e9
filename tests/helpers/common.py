"""Small games with known answers, and slow but simple ways to compute them."""

import itertools
import math
import socket
import sys
from pathlib import Path

import numpy as np
import torch
from mlflow import MlflowClient
from torch import nn

from bones.cli.config.components import build, problem_spec
from bones.cli.config.folders import compose_config, options_of
from bones.cli.config.settings import job_settings, resolve_config
from bones.explainers.base import Task
from bones.explainers.batches import explain_in_batches
from bones.games.game import Game
from bones.games.marginal.evaluators import marginal_game
from bones.models.meter import Meter
from bones.models.model import Model
from bones.models.networks.mlp import dense_layers
from bones.problem.problem import build_problem
from bones.support.discovery import BUILT_IN
from bones.support.runtime import CPU, seeded_torch, stream

ROOT = Path(__file__).parents[2]
COMMAND = [str(Path(sys.executable).with_name("bones"))]
EXPLAINERS = sorted(options_of("explainer", BUILT_IN))
OF_OTHER_VALUES = {"context_cite", "even_gp", "kernel_banzhaf", "kernelshap_iq", "leave_one_out", "msr"}
SHAPLEY_EXPLAINERS = sorted(set(EXPLAINERS) - OF_OTHER_VALUES)
TABLE_ESTIMATORS = sorted(set(SHAPLEY_EXPLAINERS) - {"random", "tree_shap", "vit_shapley"})


def rng(seed=0):
    return np.random.default_rng(seed)


def normal(*shape, seed=0):
    return torch.from_numpy(rng(seed).normal(size=shape))


class TableGame(Game):
    """Instance i is the number i, and its game is `tables[i]`: [2^d, C], indexed by the coalition's bits."""

    def __init__(self, tables, chunk_rows=8192):
        super().__init__(int(math.log2(tables.shape[1])), tables.shape[2], chunk_rows=chunk_rows)
        self.tables = tables
        self.instances = torch.arange(len(tables))[:, None]

    def _evaluate(self, x, keep):
        return self.tables[x, (keep * 2 ** torch.arange(self.players)).sum(2)]

    def task(self, budget):
        return Task(self, Model(nn.Identity()), self.instances[:1], self.instances, budget)


def shapley_by_definition(value, players):
    """`value` maps a tuple of players to an array [C]. Returns [d, C]."""
    known = {s: value(s) for n in range(players + 1) for s in itertools.combinations(range(players), n)}
    values = [
        sum(
            math.factorial(len(s))
            * math.factorial(players - len(s) - 1)
            * (known[tuple(sorted((*s, j)))] - known[s])
            for s in known
            if j not in s
        )
        for j in range(players)
    ]
    return torch.stack(values) / math.factorial(players)


def table_shapley(table):
    return shapley_by_definition(lambda s: table[sum(2**j for j in s)], int(math.log2(len(table))))


def marginal_value(model, x, background, coalition):
    rows = background.clone()
    rows[:, list(coalition)] = x[list(coalition)]
    return model(rows).double().mean(0)


def marginal_shapley(model, x, background):
    """[B, d, C]"""
    return torch.stack(
        [
            shapley_by_definition(lambda s, row=row: marginal_value(model, row, background, s), len(row))
            for row in x
        ]
    )


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, rows):
        return self.function(rows)


def perceptron(*widths, seed=0, gain=2.0):
    """A float64 ReLU network whose weights are large enough to make it far from linear."""
    with seeded_torch(rng(seed)):
        network = nn.Sequential(*dense_layers(widths, nn.ReLU)).double().eval().requires_grad_(False)
    for parameter in network.parameters():
        parameter *= gain
    return network


def make_task(network, background, budget=64, output="probability", train=None, chunk_rows=None):
    game = marginal_game(Model(network, output), background, chunk_rows)
    train = normal(200, background.shape[1], seed=99) if train is None else train
    return Task(game, Model(network, output), background.clone(), train, budget).metered(Meter())


def explain(explainer, task, x, target=None, seed=0, batch=128):
    """Fits and explains as a run does, budget and checks included."""
    target = torch.zeros(len(x), dtype=torch.long) if target is None else target
    explainer.fit(task, stream(seed, "fit"))
    return explain_in_batches(explainer, task, x, target, stream(seed, "explain"), batch)[0]


def settings(*overrides):
    return resolve_config(compose_config(overrides, None))


def configured_explainer(option, **changes):
    section = settings(f"explainer={option}")["explainer"]
    return build("explainer", section | {key: value for key, value in changes.items() if key in section})


def configured_spec(*overrides, device=CPU):
    return problem_spec(job_settings(settings(*overrides)), device)


def configured_plan(*overrides, device=CPU):
    return configured_spec(*overrides, device=device).plan


def configured_problem(*overrides):
    return build_problem(configured_spec(*overrides))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return taken.getsockname()[1]


def client_of(folder):
    return MlflowClient(f"sqlite:///{folder}/mlflow.db")


def stored_runs(folder, summaries=False):
    """Read with MLflow's own client, oldest first."""
    client = client_of(folder)
    experiment = client.get_experiment_by_name("bones")
    runs = client.search_runs([experiment.experiment_id], order_by=["start_time"]) if experiment else []
    return [run for run in runs if ("summary" in run.data.tags) == summaries]


def stored_arrays(folder, run):
    path = client_of(folder).download_artifacts(run.info.run_id, "attributions.npz", str(folder))
    with np.load(path, allow_pickle=False) as arrays:
        return dict(arrays)


def tied_kendall(folder, run):
    """A stored run's mean tau-b by its definition, with gaps under a millionth of the reference as ties."""
    with np.load(Path(folder) / "mlartifacts" / run.info.run_id / "artifacts/attributions.npz") as arrays:
        pairs = list(zip(arrays["values"], arrays["reference"], arrays["empty"], strict=True))
    taus = []
    for values, reference, empty in pairs:
        gaps = np.array(
            [
                [each[i] - each[j] for each in (values, reference)]
                for j in range(len(values))
                for i in range(j)
            ]
        )
        first, second = (np.sign(gaps) * (abs(gaps) > 1e-6 * max(abs(reference).sum(), abs(empty) / 4))).T
        if first.any() and second.any():
            taus.append(first @ second / math.sqrt(abs(first).sum() * abs(second).sum()))
    return np.mean(taus) if taus else np.nan
