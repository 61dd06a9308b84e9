from dataclasses import dataclass

import numpy as np
from torch import Tensor

from bones.console import duration
from bones.errors import BonesError, require_positive
from bones.explainers.base import Estimate, Explainer, Task, Workload
from bones.games.game import of_class

MOST_EXACT_ROWS = 3e10
_TYPICAL_ROWS_PER_SECOND = 5e7


def describe_cost(rows: float) -> str:
    time = duration(rows / _TYPICAL_ROWS_PER_SECOND)
    return f"{rows:.2g} model rows (for the default MLP, {time} on two cores)"


@dataclass
class Exact(Explainer):
    """The defining sum over all coalitions (Shapley, 1953), refused past `max_rows` model rows in all."""

    max_rows: float = MOST_EXACT_ROWS

    uses_budget = False

    def __post_init__(self) -> None:
        require_positive("explainer.max_rows", self.max_rows)

    def validate(self, workload: Workload) -> None:
        if workload.exact_rows > workload.most_exact_rows:
            raise BonesError(
                f"explainer=exact would take {workload.exact_rows:.2g} model rows, over the limit "
                f"reference.max_rows={workload.most_exact_rows:g}. Use a smaller game.grid, or raise it."
            )
        if workload.exact_rows > self.max_rows:
            raise BonesError(
                f"explainer=exact would take {describe_cost(workload.exact_rows)}, over the limit "
                f"explainer.max_rows={self.max_rows:g}. Use explainer=kernelshap with a large budget, "
                "or explain fewer instances."
            )

    def explain(self, task: Task, x: Tensor, target: Tensor, rng: np.random.Generator) -> Estimate:
        return Estimate(of_class(task.game.shapley_values(x), target))
