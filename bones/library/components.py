"""Builds explainers, metrics and budgets from the arguments of the library's functions."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from bones.explainers.per_row import per_row_if
from bones.problem.plan import Plan
from bones.support.discovery import PER_ROW, built_in_class, built_in_options
from bones.support.errors import BonesError, as_list, not_known
from bones.support.schema import check_keys

T = TypeVar("T")


def default_budget(plan: Plan) -> int:
    """Returns the coalitions per instance of an explainer that is given no budget."""
    return max(plan.usual_budget, (4 if plan.index.order == 1 else 32) * len(plan.players))


def built_components(group: str, given: Any, kind: type, check: Callable[[Any, Any], T]) -> dict[str, T]:
    """Returns explainers or metrics by name, from names, objects, or a mapping to settings or objects."""
    if isinstance(given, Mapping):
        entries = list(given.items())
    else:
        entries = [(one, {}) if isinstance(one, str) else (type(one).__name__, one) for one in as_list(given)]
    built: dict[str, Any] = {}
    for name, each in entries:
        if isinstance(each, kind):
            if built.setdefault(name, each) is not each:
                raise BonesError(f"Two {group}s are named {name}. Give them different names, in a dict.")
        elif not isinstance(each, Mapping):
            which = f"the {group} {name!r}" if isinstance(given, Mapping) else f"one of the {group}s"
            other = "a dict of settings" if isinstance(given, Mapping) else "a built-in one's name"
            advice = f"Give {other}, or an instance of your bones.{kind.__name__}, such as Mine()."
            raise BonesError(f"Cannot use {each!r} as {which}. {advice}")
        elif name not in built_in_options(group):
            raise not_known(group, name, built_in_options(group))
        else:
            built[name] = _built_in(group, name, dict(each))
    return {name: check(name, each) for name, each in built.items()}


def _built_in(group: str, name: str, settings: dict[str, Any]) -> Any:
    if group == "explainer" and PER_ROW in settings:
        return per_row_if(settings.pop(PER_ROW), _built_in(group, name, settings))
    check_keys(f"{name}.", settings, built_in_class(group, name))
    return built_in_class(group, name)(**settings)
