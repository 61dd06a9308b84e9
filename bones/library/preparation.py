"""Builds the problem of a library call, and settles which explainer is fitted on it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from bones.explainers.base import Explainer
from bones.explainers.whitebox.base import WhiteBoxExplainer
from bones.games.index import Index
from bones.library.auto import Choice, choose
from bones.library.components import default_budget
from bones.problem.call import AnyInputs, LibraryCall, PreparedCall
from bones.problem.plan import Plan
from bones.problem.problem import Problem
from bones.support.console import say
from bones.support.discovery import modality_module, modality_names
from bones.support.errors import BonesError


def modality_call(inputs: AnyInputs) -> LibraryCall[Any]:
    """Returns the part of the modality that recognises the inputs, or else the default one for their type."""
    modules = filter(None, (modality_module(name, "call") for name in modality_names()))
    calls: list[LibraryCall[Any]] = [each.CALL for each in modules if isinstance(inputs, each.CALL.inputs)]
    default = next(call for call in calls if call.recognises is None)
    return next((call for call in calls if call.recognises and call.recognises(inputs)), default)


def prepared(inputs: AnyInputs) -> PreparedCall:
    """Passes the inputs to their modality."""
    call, index = modality_call(inputs).prepare(inputs), Index.of(inputs.index, inputs.order)
    if call.spec.game.chosen_index() != index:
        raise BonesError(f"The library cannot compute {index} for this kind of input.")
    return call


def problem_and_choice(
    inputs: AnyInputs,
    named: tuple[str, Explainer] | None,
    settings: Mapping[str, Any],
    budget: int | str | None,
) -> tuple[PreparedCall, Problem, Choice]:
    """Validates the budget, and builds the problem. `named` is the user's explainer, or None for `"auto"`."""
    has_sample = getattr(inputs, "x", ...) is not None
    if named is None:
        problem = (call := prepared(inputs)).build(call.spec)
        choice = choose(problem, settings, budget, has_sample)
        _validate(choice, problem.plan, has_sample)
        say(f"  auto picks {choice.name}: {choice.reason}.")
    else:
        plan = (call := prepared(inputs)).spec.plan
        choice = Choice(*named, budget or default_budget(plan), settings)
        _validate(choice, plan, has_sample)
        problem = call.build(call.spec)
    return call, problem, replace(choice, asked_budget=budget)


def _validate(choice: Choice, plan: Plan, has_sample: bool) -> None:
    if plan.spec.game.removal == "conditional" and isinstance(choice.explainer, WhiteBoxExplainer):
        raise BonesError(f"{choice.name} can estimate only marginal values. Use 'auto' or a sampler.")
    workload = plan.workload(choice.budget)
    if not has_sample:  # A later request may be a single row, so limits on the work apply to one.
        workload = replace(workload, exact_rows=workload.exact_rows / len(plan.x))
    choice.explainer.validate(workload)
