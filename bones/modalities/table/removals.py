"""What stands in for a table's removed columns."""

import numpy as np
import torch
from torch import Tensor, nn

from bones.games.game import Game
from bones.games.marginal.evaluators import marginal_game
from bones.games.marginal.game import exact_rows
from bones.games.marginal.trees import work_on_trees
from bones.games.masked import MaskedGame
from bones.games.model import Model
from bones.games.players import Players
from bones.modalities.table.background_error import background_l1
from bones.models.blackbox import BlackBox
from bones.models.networks.link import Link
from bones.models.networks.surrogate import TableSurrogate
from bones.problem.model_plan import ModelPlan
from bones.problem.problem import Problem
from bones.problem.removal import Removal
from bones.problem.surrogate import SurrogateRemoval
from bones.support.console import Report
from bones.support.runtime import seeded_torch, stream, threads


def _training_rows(plan: ModelPlan) -> Tensor:
    asked = plan.spec.game.background
    return plan.draw("training", len(plan.train) if asked == "all" else asked, "game.background").x


class Marginal(Removal):
    """The cells of each background row in turn, with the outputs averaged."""

    name = "marginal"

    def background(self) -> Tensor:
        return _training_rows(self.plan)

    def components(self) -> int:
        return len(self.plan.background)

    def exact_rows(self) -> float:
        plan = self.plan
        rows, is_sum = exact_rows(plan.x, plan.background, plan.players), plan.outline.is_sum.get(plan.output)
        return rows if is_sum is None else work_on_trees(rows, len(plan.x) * len(plan.background), is_sum)

    def game(self, model: Model, players: Players) -> Game:
        background, x = (rows.to(self.plan.spec.device) for rows in (self.plan.background, self.plan.x))
        return marginal_game(model, background, players=players, x=x)

    def facts(self, problem: Problem) -> dict[str, float]:
        is_drawn = self.plan.spec.background is None
        distance = background_l1(self.plan, problem) if is_drawn else None
        return {} if distance is None else {"background_l1": distance}


class Baseline(Marginal):
    """The cells of one typical row."""

    name = "baseline"

    def background(self) -> Tensor:
        return self.plan.dataset.typical_row()

    def facts(self, problem: Problem) -> dict[str, float]:
        return {}


class Surrogate(SurrogateRemoval):
    """A new perceptron, which is told which columns are missing. The background serves white boxes alone."""

    def background(self) -> Tensor:
        return _training_rows(self.plan)

    def untrained(self, blackbox: BlackBox) -> nn.Module:
        plan, logits = self.plan, torch.zeros(1, len(self.plan.dataset.classes))
        with seeded_torch(stream(plan.spec.seed, "surrogate")):
            return TableSurrogate(plan.background, logits, plan.players.owners())

    def train(self, model: Model, steps: int, rng: np.random.Generator, report: Report) -> nn.Module:
        from bones.games.surrogate_training import train_surrogate

        rows = self.plan.train.to(self.plan.spec.device)
        with threads(1):
            return train_surrogate(model, rows, self.plan.players, steps, rng, report)

    def game(self, model: Model, players: Players) -> Game:
        learnt_log_odds = model.link.has_log_odds and self.plan.output == "logit"
        surrogate = Model(self.network, model.output, link=Link("log_odds" if learnt_log_odds else "logits"))
        return MaskedGame(surrogate, players, len(self.plan.dataset.classes))
