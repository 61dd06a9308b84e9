"""shap's model-agnostic explainers, on our game and meter."""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any, Literal
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.games.game import Game
from bones.support.errors import BonesError
from bones.support.schema import Count, Settings

Floats = NDArray[np.float64]
Play = Callable[[Floats], Floats]

_SPARE_SAMPLES = 1  # shap rounds its second round of samples to an even number, which may be one more.


@dataclass
class Shap(CoalitionSampler, Settings, section="explainer"):
    """Runs shap (Lundberg and Lee, 2017) one instance at a time.

    shap explains a row of zeros against background rows that are filled with their own number, from 1. So
    each row that it asks about names a coalition and a component of the game.
    """

    algorithm: Literal["kernel", "permutation", "sampling"] = "kernel"
    background_rows: Count | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if find_spec("shap") is None:
            raise BonesError(
                'explainer=shap needs an extra. In the BONES checkout, run: pip install ".[shap]"'
            )
        self.method_version = version("shap")
        self.enumerates = self.algorithm == "kernel"

    def minimum_budget(self, players: int, components: int) -> int:
        return math.ceil(self.minimum_rows(players, components) / components)

    def minimum_rows(self, players: int, components: int) -> int:
        if self.algorithm == "sampling":
            return components + 4 * players + 2 * _SPARE_SAMPLES + 1
        return (2 * players + (self.algorithm == "permutation")) * components

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        if task.game.players == 1:
            return Estimate(task.game.total(x, target)[:, None])
        run = {"kernel": _kernel, "permutation": _permutation, "sampling": _sampling}[self.algorithm]
        play, values = _play_components if self.algorithm == "sampling" else _play, []
        for instance, its_class, stream in zip(x.split(1), target.split(1), rng.spawn(len(x)), strict=True):
            with _seeded_numpy(stream):
                values.append(run(partial(play, task.game, instance, its_class), task))
        return Estimate(torch.from_numpy(np.stack(values)))


def _kernel(play: Play, task: Task) -> Floats:
    """`l1_reg=0`, since by default shap keeps ten players and gives the others zero."""
    import shap

    game, budget = task.game, task.budget
    explainer = shap.KernelExplainer(play, np.ones((1, game.players)))
    explainer.solve = _singular_fits_caught()(explainer.solve)
    return np.ravel(explainer.shap_values(np.zeros(game.players), nsamples=budget - 2, l1_reg=0, silent=True))


def _permutation(play: Play, task: Task) -> Floats:
    import shap

    game, budget = task.game, task.budget
    explainer = shap.PermutationExplainer(play, np.ones((1, game.players)), seed=np.random.randint(2**31))
    return np.ravel(explainer(np.zeros((1, game.players)), max_evals=budget, silent=True).values)


def _sampling(play: Play, task: Task) -> Floats:
    """It first evaluates every background row and the instance. Then a sample costs two model rows."""
    import shap

    game = task.game
    background = np.arange(1.0, game.components + 1)[:, None].repeat(game.players, axis=1)
    samples = (task.row_budget - game.components - 1) // 2 - _SPARE_SAMPLES
    explainer = shap.SamplingExplainer(play, background)
    return np.ravel(explainer.shap_values(np.zeros(game.players), nsamples=samples, silent=True))


def _play(game: Game, x: Tensor, target: Tensor, rows: Floats) -> Floats:
    return game.worth(x, torch.from_numpy(rows == 0).to(x.device)[None], target)[0].numpy(force=True)


def _play_components(game: Game, x: Tensor, target: Tensor, rows: Floats) -> Floats:
    keep, index = torch.from_numpy(rows == 0), torch.from_numpy(rows.max(1) - 1).long().clamp(min=0)
    return game.component_worth(x, keep.to(x.device)[None], index.to(x.device)[None], target)[0].numpy(
        force=True
    )


@contextmanager
def _singular_fits_caught() -> Iterator[None]:
    """shap has a least-norm fallback, but waits for NumPy to refuse the normal equations.

    Rounding often hides that they are singular, and the answer is then about 1e14.
    """

    def solve(matrix: Floats, right_side: Floats) -> Any:
        if np.linalg.matrix_rank(matrix, hermitian=True) < len(matrix):
            raise np.linalg.LinAlgError
        return own_solve(matrix, right_side)

    own_solve = np.linalg.solve
    with patch.object(np.linalg, "solve", solve), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Linear regression equation is singular")
        yield


@contextmanager
def _seeded_numpy(rng: np.random.Generator) -> Iterator[None]:
    """shap draws from NumPy's global generator, which is put back afterwards."""
    state = np.random.get_state()
    np.random.seed(rng.integers(2**32))
    try:
        yield
    finally:
        np.random.set_state(state)
