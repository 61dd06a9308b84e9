from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from bones.explainers.base import Estimate, Task
from bones.explainers.intervals import NORMAL_95, nonzero_errors, null_players
from bones.explainers.neural.sampler.design import Sample, ranked_design, take_sample
from bones.explainers.neural.sampler.network import SamplerNetwork, pretrained_network
from bones.explainers.neural.sampler.training import Examples, tune
from bones.explainers.traditional.odd_gp import OddGP
from bones.explainers.traditional.odd_gp.posterior import odd_estimate
from bones.explainers.traditional.odd_gp.with_errors import regression_errors
from bones.games.game import of_class
from bones.support.schema import Count, Flag

MOST_PLAYERS = 1000
_HAND_OVER_PER_PLAYER, _LABEL_BUDGET_PER_PLAYER = 5, 24
_LABELLED_AT_ONCE = 8
# Without this, the intervals covered 0.78 of the values in data valuation, and 0.87 in votes.
_WIDENING = 1.8


def uses_network(players: int, budget: int) -> bool:
    """Returns whether the network answers at that budget. It was trained below 5 d coalitions."""
    return 2 * players + 2 <= budget < min(_HAND_OVER_PER_PLAYER * players, 2**players)


@dataclass
class NeuralSampler(OddGP):
    """A pretrained network reads a few coalitions' values, and predicts the Shapley values and their errors.

    From 5 d coalitions on, the values are Odd GP's. With `tune`, the network first trains for `tune_steps` on
    the games of `tune_games` training instances, which Odd GP labels at 24 d coalitions.
    """

    tune: Flag = field(default=False, kw_only=True)
    tune_games: Count = field(default=128, kw_only=True)
    tune_steps: Count = field(default=100, kw_only=True)

    family = "neural"
    method_version = 1
    check_settings: ClassVar[Mapping[str, Any]] = {"tune_games": 16, "tune_steps": 5}

    def __post_init__(self) -> None:
        super().__post_init__()
        self._tuned: SamplerNetwork | None = None
        self.is_pretrained = not self.tune

    def minimum_budget(self, players: int, components: int) -> int:
        return min(2 * players + 2, 2**players)

    def unsupported(self, task: Task) -> str | None:
        if task.game.players > MOST_PLAYERS and uses_network(task.game.players, task.budget):
            return f"its network takes at most {MOST_PLAYERS:,} players, since its time grows with their cube"
        if self.tune and not len(task.train):
            return "explainer.tune=true trains on the games of training instances, and this problem has none"
        return super().unsupported(task)

    def fit(self, task: Task, rng: np.random.Generator) -> None:
        self._tuned = None
        if not uses_network(task.game.players, task.budget):
            return
        signs, network = _design(task), pretrained_network(task.device)
        if self.tune:
            self._tuned = deepcopy(network)
            tune(self._tuned, self._examples(task, signs, rng), self.tune_steps, rng, task.report)

    def trained_state(self) -> dict[str, Tensor]:
        state = self._tuned.state_dict() if self._tuned else {}
        return {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def restore_state(self, task: Task, state: Mapping[str, Tensor]) -> None:
        self._tuned = deepcopy(pretrained_network(task.device))
        self._tuned.load_state_dict(state)

    @torch.no_grad()
    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        if task.budget >= 2**game.players:
            values = super().explain(task, x, target, rng).values
            return Estimate(values, torch.zeros_like(values))
        is_null = null_players(game, x)
        if uses_network(game.players, task.budget):
            network = self._tuned or pretrained_network(x.device)
            values, bounds = network.estimate(_sample(task, x, target, _design(task)))
            errors = bounds / NORMAL_95
            # The network cannot know that a player is null, so what it gave one goes to the others.
            shares = errors * ~is_null / (errors * ~is_null).sum(1, keepdim=True)
            values = values * ~is_null + shares.nan_to_num() * (values * is_null).sum(1, keepdim=True)
        else:
            found = [
                (odd_estimate(process, signs, odd), regression_errors(signs, odd))
                for process, signs, odd, _ in self.observe(task, x, target, rng)
            ]
            values, errors = (torch.stack(part) for part in zip(*found, strict=True))
        is_exact = is_null & (values == 0)
        return Estimate(values, nonzero_errors(game, values, _WIDENING * errors, task.budget, is_exact))

    @torch.no_grad()
    def _examples(self, task: Task, signs: Tensor, rng: np.random.Generator) -> Examples:
        """Samples and labels the games of training instances, each for the class with the largest output."""
        labelling = replace(task, budget=_LABEL_BUDGET_PER_PLAYER * task.game.players)
        batches = torch.from_numpy(rng.permutation(len(task.train))[: self.tune_games]).split(
            _LABELLED_AT_ONCE
        )
        values, labels = [], []
        for done, rows in enumerate(batches):
            x = task.train[rows]
            target = task.game.ends(x)[1].argmax(1)
            sample = _sample(task, x, target, signs)
            values.append(sample.values)
            labels.append(OddGP().explain(labelling, x, target, rng).values.take_along_dim(sample.ranking, 1))
            task.report(done, len(batches), {})
        return Examples(signs, torch.cat(values), torch.cat(labels))


def _design(task: Task) -> Tensor:
    return ranked_design(task.game.players, task.budget // 2).to(task.device)


def _sample(task: Task, x: Tensor, target: Tensor, signs: Tensor) -> Sample:
    empty, full = (of_class(end, target) for end in task.game.ends(x))
    return take_sample(lambda keep: task.game.worth(x, keep, target), empty, full, signs)
