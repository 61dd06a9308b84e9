import numpy as np
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task
from bones.explainers.traditional.exact import CLOSED_FORM_BATCH
from bones.games.game import of_class
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.trees import TreeGame


class TreeSHAP(Explainer):
    """Interventional TreeSHAP (Lundberg et al., 2020), leaf by leaf. It is exact for a sum of leaves.

    Each pair of an instance and a background row counts as one model row.
    """

    uses_budget = False

    def unsupported(self, task: Task) -> str | None:
        if task.blackbox.trees is None:
            return "it reads trees, and BONES could read none that give this problem's output"
        if not isinstance(task.game, MarginalGame):
            return "it needs marginal or baseline removal, since a surrogate's game is no sum of leaves"
        if not isinstance(task.game, TreeGame):
            return "the model rounds its sums too coarsely for its leaves to reproduce it; use exact instead"
        if not task.game.has_closed_form:
            is_forest = (
                task.blackbox.link.returns == "probabilities"
                and task.blackbox.trees.response.name == "identity"
            )
            other = "probability" if is_forest else "margin"
            return f"this model's {task.blackbox.output} is not a sum of leaves; game.output={other} would be"
        return None

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        return CLOSED_FORM_BATCH

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        assert isinstance(game, TreeGame)
        game.meter.charge(len(x) * game.components)
        return Estimate(of_class(game.values_by_leaf(x), target))
