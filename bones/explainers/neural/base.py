"""What the neural explainers share: the network, its normalisation and the course of training."""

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
from bones.models.networks.table_explainer import TableExplainer
from bones.models.training.batches import hold_out, shuffled_batches
from bones.models.training.loop import Learner, Schedule
from bones.support.runtime import seeded_torch
from bones.support.schema import Count, Fraction, Positive, Settings


def efficient_values(values: Tensor, totals: Tensor) -> Tensor:
    """Shifts attributions [B, d, C] evenly so that they add up to `totals` [B, C]."""
    return values + (totals[:, None] - values.sum(1, keepdim=True)) / values.shape[1]


def swapped_players(rng: np.random.Generator, instances: int, players: int, mix: float) -> Tensor:
    """[B, d]: the players that come from another instance. The share `mix` of instances swaps up to half."""
    rates = rng.uniform(0, 0.5, (instances, 1)) * (rng.random((instances, 1)) < mix)
    return torch.from_numpy(rng.random((instances, players)) < rates)


def component_empties(game: Game, x: Tensor) -> Tensor:
    """[components, C]: each component's value of the empty coalition, which no instance changes."""
    index = torch.arange(game.components, device=x.device)[None]
    nobody = torch.zeros(1, game.components, game.players, dtype=torch.bool, device=x.device)
    return game.component(x[:1], nobody, index)[0]


@dataclass
class NeuralExplainer(Explainer, Settings, section="explainer"):
    """Subclasses say how a batch is made from rows, and which learner holds its loss.

    `mix` is the share of training rows that take some of their players from another row. The game gives
    true values for such rows too, so they add training data to a small table without adding errors.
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
        """The learner's batches, from a stream of rows [batch_size, columns]."""

    @abstractmethod
    def reusable_batch(self, game: Game, x: Tensor, rng: np.random.Generator) -> Any:
        """A batch of the rows `x` that is made once and used many times."""

    def schedule(self) -> Schedule:
        """The optimizer and its learning rate."""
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
