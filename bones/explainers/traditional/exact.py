"""The exact explainers: enumeration, and TreeSHAP's closed form."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.games.index import INDEX_NAMES
from bones.games.marginal.game import MarginalGame
from bones.games.marginal.trees import TreeGame
from bones.models.output import MARGIN, PROBABILITY
from bones.support.console import duration
from bones.support.errors import BonesError
from bones.support.schema import Positive, Settings

MOST_EXACT_ROWS = 3e10
_CLOSED_FORM_BATCH = 1024  # A batch shares the work on the background, and holds no coalitions.
_MOST_CELLS = 2**23
_FEWER_PLAYERS = "Use fewer players, as with a smaller game.grid or game.spans, or raise reference.max_rows."
_TYPICAL_ROWS_PER_SECOND = 5e7


def describe_cost(rows: float) -> str:
    """Describes a number of model rows, with the approximate time that the default MLP takes for them."""
    time = duration(rows / _TYPICAL_ROWS_PER_SECOND)
    return f"the work of {rows:.2g} model rows (for the default MLP, {time} on two cores)"


def _within_memory(task: Task, instances: int) -> int:
    """Limits a batch of interactions, which hold a value for each term and class."""
    cells = len(task.terms) * task.game.classes
    return instances if task.index.order == 1 else max(1, min(instances, _MOST_CELLS // cells))


@dataclass
class Exact(Explainer, Settings, section="explainer"):
    """The defining sum over all coalitions (Shapley, 1953), or the game's closed form for it.

    It raises an error if the work for all instances exceeds `max_rows` model rows.
    """

    max_rows: Positive = MOST_EXACT_ROWS

    supported_indices = INDEX_NAMES
    uses_budget = False
    supports_weights = True
    uses_global_state = False

    def validate(self, workload: Workload) -> None:
        if workload.exact_rows > workload.most_exact_rows:
            raise BonesError(
                f"explainer=exact would take {workload.exact_rows:.2g} model rows, over the limit of "
                f"{workload.most_exact_rows:g}. {workload.advice or _FEWER_PLAYERS}"
            )
        if workload.exact_rows > self.max_rows:
            raise BonesError(
                f"explainer=exact would take {describe_cost(workload.exact_rows)}, over the limit "
                f"explainer.max_rows={self.max_rows:g}. Use explainer=kernelshap with a large budget, "
                f"or explain fewer instances. {workload.advice}".strip()
            )

    def expected_rows(self, task: Task, x: Tensor) -> float | None:
        return None if task.game.has_closed_form else task.game.exact_rows(x)

    def instances_at_once(self, task: Task, rows_each: float) -> int:
        most = _CLOSED_FORM_BATCH if task.game.has_closed_form else task.game.batch_size(rows_each)
        return _within_memory(task, most)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        return Estimate(task.game.target_values(x, target, task.index))


class TreeSHAP(Explainer):
    """Interventional TreeSHAP (Lundberg et al., 2020), leaf by leaf. It is exact for a sum of leaves.

    Each pair of an instance and a background row counts as one model row.
    """

    supported_indices = INDEX_NAMES
    uses_budget = False
    supports_weights = True
    uses_global_state = False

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
        return _within_memory(task, _CLOSED_FORM_BATCH)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        game = task.game
        assert isinstance(game, TreeGame)
        game.meter.charge(len(x) * game.components)
        return Estimate(game.values_by_leaf(x, target, task.index)[0])
