"""Gives an explainer its task, for a benchmark run and for a fitted explainer alike."""

from dataclasses import dataclass, replace
from typing import Self

from bones.explainers.base import Estimate, Explainer, Task, unsupported_index
from bones.explainers.coalition_sampler import CoalitionSampler
from bones.explainers.refitted import Refitted
from bones.explainers.weights import task_for
from bones.problem.plan import BuiltGame, Plan
from bones.support.errors import BonesError
from bones.support.runtime import stream


@dataclass(frozen=True)
class BoundExplainer:
    """An explainer with its own task on one game.

    Attributes:
        explainer: The explainer, which may or may not be fitted yet.
        task: All that the explainer may see.
        undefined: The fields of its estimates that have no meaning on this task.
    """

    explainer: Explainer
    task: Task
    undefined: tuple[str, ...] = ()

    @classmethod
    def of(cls, explainer: Explainer, plan: Plan, built: BuiltGame, budget: int | str, seed: int) -> Self:
        """Builds the task. A sampler with `background_rows` gets a random sample of the components."""
        if isinstance(explainer, Refitted) and plan.spec.game.removal != "conditional":
            raise BonesError("explainer.conditional needs a conditional truth. Add game.removal=conditional.")
        count = explainer.background_rows if isinstance(explainer, CoalitionSampler) else None
        built, sample, undefined = plan.played(built), None, []
        if count is not None and count < built.game.components:
            sample = built.game.sample_of_components(stream(seed, "background rows"), count)
            sample = sample.to(plan.spec.device)
            undefined.append("standard_errors")  # They omit the larger error from sampling the components.
        if not plan.spec.has_background_errors:
            undefined.append("background_errors")
        return cls(explainer, task_for(explainer, plan.task(built, budget, sample)), tuple(undefined))

    def unsupported(self) -> str | None:
        """Returns why the explainer cannot run on this task, or None."""
        other_index = unsupported_index(self.explainer, self.task.index)
        return other_index or self._budget_too_small() or self.explainer.unsupported(self.task)

    def valid_part(self, estimate: Estimate) -> Estimate:
        """Returns the estimate without its undefined fields."""
        nothing: dict[str, None] = dict.fromkeys(self.undefined)
        return replace(estimate, **nothing) if nothing else estimate  # type: ignore[arg-type]

    def _budget_too_small(self) -> str | None:
        explainer, task, components = self.explainer, self.task, self.task.game.components
        least = explainer.minimum_rows(task.game.players, components)
        if not explainer.uses_budget or task.row_budget >= least:
            return None
        reason = f"the method needs {least:,} model rows per instance, and the budget is {task.row_budget:,}"
        if isinstance(explainer, CoalitionSampler) and components > 1:
            remedy = "the setting explainer.background_rows gives it a sample of them"
            return f"{reason}. Each coalition costs all {components:,} background rows; {remedy}"
        return reason
