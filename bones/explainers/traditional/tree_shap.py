from dataclasses import replace

import numpy as np
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.traditional.exact import CLOSED_FORM_BATCH
from bones.games.game import of_class
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.trees import TreeGame
from bones.models.output import MARGIN, PROBABILITY


class TreeSHAP(Explainer):
    """Interventional TreeSHAP (Lundberg et al., 2020), leaf by leaf. It is exact for a sum of leaves.

    Each pair of an instance and a background row counts as one model row.
    """

    uses_budget = False

    def unsupported(self, task: Task) -> str | None:
        model, game = task.blackbox, task.game
        if model.trees is None:
            return "it reads trees, and BONES could read none that give this problem's output"
        if not isinstance(game, MarginalGame):
            return "it needs marginal or baseline removal, since no other rule's game is a sum of leaves"
        if not isinstance(game, TreeGame):
            return "the model rounds its sums too coarsely for its leaves to reproduce it; use exact instead"
        if not game.has_closed_form:
            other = PROBABILITY if replace(model, output=PROBABILITY).is_sum_of_leaves else MARGIN
            return f"this model's {model.output} is not a sum of leaves; game.output={other} would be"
        return None

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        return CLOSED_FORM_BATCH

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        assert isinstance(game, TreeGame)
        game.meter.charge(len(x) * game.components)
        return Estimate(of_class(game.values_by_leaf(x), target))
