from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.support.console import duration
from bones.support.errors import BonesError
from bones.support.schema import Positive, Settings

MOST_EXACT_ROWS = 3e10
CLOSED_FORM_BATCH = 1024  # A batch shares the work on the background, and holds no coalitions.
_TYPICAL_ROWS_PER_SECOND = 5e7


def describe_cost(rows: float) -> str:
    """Describes a number of model rows, with the approximate time that the default MLP takes for them."""
    time = duration(rows / _TYPICAL_ROWS_PER_SECOND)
    return f"the work of {rows:.2g} model rows (for the default MLP, {time} on two cores)"


@dataclass
class Exact(Explainer, Settings, section="explainer"):
    """The defining sum over all coalitions (Shapley, 1953), or the game's closed form for it.

    It raises an error if the work for all instances exceeds `max_rows` model rows.
    """

    max_rows: Positive = MOST_EXACT_ROWS

    uses_budget = False

    def validate(self, workload: Workload) -> None:
        if workload.exact_rows > workload.most_exact_rows:
            raise BonesError(
                f"explainer=exact would take {workload.exact_rows:.2g} model rows, over the limit "
                f"reference.max_rows={workload.most_exact_rows:g}. "
                "Use a smaller game.grid or game.spans, or raise it."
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
        return CLOSED_FORM_BATCH if task.game.has_closed_form else task.game.batch_size(rows_each)

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        return Estimate(task.game.target_values(x, target))
