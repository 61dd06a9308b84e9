"""The base class of the neural explainers: the network, its normalisation and its training."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bones.explainers.base import Estimate, Explainer, Task
from bones.games.game import Game, of_class
from bones.games.players import Players
from bones.models.networks.tables import TableExplainer
from bones.models.training.batches import hold_out, shuffled_batches
from bones.models.training.loop import Learner, Schedule
from bones.support.runtime import seeded_torch
from bones.support.schema import Count, Fraction, Positive, Settings


def efficient_values(values: Tensor, totals: Tensor) -> Tensor:
    """Shifts attributions [B, d, C] evenly so that they add up to `totals` [B, C]."""
    return values + (totals[:, None] - values.sum(1, keepdim=True)) / values.shape[1]


def swapped_players(rng: np.random.Generator, instances: int, players: int, mix: float) -> Tensor:
    """Returns a mask [B, d] of the players that are copied from another instance.

    A fraction `mix` of the instances has up to half of its players swapped.
    """
    rates = rng.uniform(0, 0.5, (instances, 1)) * (rng.random((instances, 1)) < mix)
    return torch.from_numpy(rng.random((instances, players)) < rates)


def component_empties(game: Game, x: Tensor) -> Tensor:
    """Returns the value [components, C] of the empty coalition in each component, for any instance."""
    index = torch.arange(game.components, device=x.device)[None]
    empty = torch.zeros(1, game.components, game.players, dtype=torch.bool, device=x.device)
    return game.component(x[:1], empty, index)[0]


@dataclass
class NeuralExplainer(Explainer, Settings, section="explainer"):
    """A subclass defines how rows become a batch, and which learner computes the loss.

    `mix` is the fraction of training rows that take some of their players from another row. The game gives
    correct values for such rows too, so they augment a small table without adding label errors.
    """

    steps: Count = 4000
    batch_size: Count = 128
    learning_rate: Positive = 0.005
    width: Count = 128
    depth: Count = 3
    mix: Fraction = 0.9

    family = "neural"
    uses_budget = False
    learner: ClassVar[type[Learner[Any]]]
    activation: ClassVar[type[nn.Module]] = nn.SiLU

    @abstractmethod
    def batches(self, game: Game, rows: Iterator[Tensor], rng: np.random.Generator) -> Iterator[Any]:
        """Yields the learner's batches from a stream of rows [batch_size, columns]."""

    @abstractmethod
    def reusable_batch(self, game: Game, x: Tensor, rng: np.random.Generator) -> Any:
        """Returns a batch of the rows `x` that is computed once and used many times."""

    def schedule(self) -> Schedule:
        """Returns the optimizer and its learning rate."""
        return Schedule(self.steps, self.learning_rate)

    def unsupported(self, task: Task) -> str | None:
        if not isinstance(task.train, Tensor):
            return "its network reads tables; on images use fastshap or vit_shapley"
        return None if len(task.train) else "it trains on rows, and this problem has none"

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        game = task.game
        train, held_out = hold_out(task.train[:], rng)
        with seeded_torch(rng):
            hidden = [self.width] * self.depth
            self.network = TableExplainer(train, game.totals(train), game.players, hidden, self.activation)
        self.network.to(task.device)
        if game.players == 1:  # Normalisation alone gives the answer.
            return
        checks = [self.reusable_batch(game, held_out, rng)] if len(held_out) else []
        batches = self.batches(game, self._rows(train, task.players, rng), rng)
        self.learner(self.network, self.schedule(), task.report).learn(batches, task.device, checks)

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        totals = task.game.totals(x)
        return Estimate(of_class(efficient_values(self.network(x, totals).double(), totals), target))

    def _rows(self, train: Tensor, players: Players, rng: np.random.Generator) -> Iterator[Tensor]:
        for chosen in shuffled_batches(len(train), self.batch_size, rng):
            donors = train[torch.from_numpy(rng.integers(len(train), size=len(chosen)))]
            swapped = swapped_players(rng, len(chosen), len(players), self.mix).to(train.device)
            yield torch.where(players.kept_inputs(swapped), donors, train[chosen])
