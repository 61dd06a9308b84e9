"""Validates the arguments that the public functions share."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

from bones.explainers.base import Explainer
from bones.explainers.budget import Budget
from bones.explainers.method import checked_explainer
from bones.games.index import Index
from bones.library.auto import sampler_for
from bones.library.comparison import Budgets, ComparisonRunner, Explainers, Metrics
from bones.library.comparison_results import Comparison
from bones.library.components import built_components
from bones.library.fitted import GLOBAL_STATE
from bones.library.one_by_one import AskedExplainer
from bones.library.preparation import prepared
from bones.problem.call import GameInputs, Inputs, ModelInputs
from bones.support.errors import BonesError
from bones.support.schema import check_value


def validated(function: Callable[..., Any], kind: type[Inputs], /, **arguments: Any) -> Inputs:
    """Validates the arguments against the function's annotations, and returns those that `kind` holds."""
    for name, value in arguments.items():
        check_value(name, value, function.__annotations__.get(name))
    if isinstance(index := arguments["index"], Index):
        arguments |= {
            "index": index.name,
            "order": index.order if arguments["order"] is None else arguments["order"],
        }
    return kind(**{field.name: arguments[field.name] for field in fields(kind)})


def compared(
    inputs: ModelInputs | GameInputs,
    explainers: Explainers,
    metrics: Metrics,
    budget: Budgets,
    seed: int,
    background_errors: bool = False,
) -> Comparison:
    with GLOBAL_STATE:
        runner, call = ComparisonRunner(explainers, metrics, budget, seed), prepared(inputs)
        runner.validate(call.spec.plan)
        return runner.run(call.build(call.spec), call.labels, background_errors)


def requested(
    explainer: str | Explainer,
    settings: Mapping[str, Any] | None,
    tolerance: float | None,
    budget: int | str | None,
    seed: int,
) -> AskedExplainer:
    if isinstance(budget, Iterable) and not isinstance(budget, str):
        raise BonesError("explain and fit take one budget. compare takes a list of them.")
    if not isinstance(explainer, str | Explainer):
        kind = type(explainer).__name__
        raise BonesError(
            f"explainer must be a name or an instance of your bones.Explainer, not a {kind}. "
            "The arguments start with explain(model, x, background) and fit(model, background)."
        )
    settings = _with_tolerance(settings, tolerance)
    budget = None if budget is None else Budget.of(budget).asked
    named = None if explainer == "auto" else _named_explainer(explainer, settings)
    if named is None:
        sampler_for(settings)  # Bad settings are refused before any work is done.
    return AskedExplainer(named, settings, budget, seed)


def _named_explainer(explainer: str | Explainer, settings: Mapping[str, Any]) -> tuple[str, Explainer]:
    if settings and not isinstance(explainer, str):
        raise BonesError("settings and tolerance apply only to an explainer that is given by name.")
    given = {explainer: settings} if isinstance(explainer, str) else [explainer]
    return built_components("explainer", given, Explainer, checked_explainer).popitem()


def _with_tolerance(settings: Mapping[str, Any] | None, tolerance: float | None) -> dict[str, Any]:
    if not isinstance(settings, Mapping | None):
        raise BonesError(f"settings must be a dict from a setting's name to its value, not {settings!r}.")
    merged = dict(settings or {})
    if tolerance is not None and merged.setdefault("tolerance", tolerance) != tolerance:
        raise BonesError("tolerance is given twice, as an argument and in settings.")
    return merged
