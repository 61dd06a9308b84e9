"""Builds the object that a `_target_` section describes."""

import inspect
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from hydra.utils import get_object, instantiate

from bones.blackboxes.base import Recipe
from bones.errors import BonesError, describe, require_choice
from bones.explainers.base import Explainer
from bones.job.keys import check_keys
from bones.runtime import seeded_torch, stream


def build(name: str, section: Any, **objects: Any) -> Any:
    """Its keys are the arguments of the target's constructor, and no others."""
    if not isinstance(section, Mapping) or "_target_" not in section:
        raise BonesError(f"{name} needs a _target_ that names its class.")
    target, arguments = _target(name, section), _arguments(section) | objects
    parameters = inspect.signature(target).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    if not any(each.kind == each.VAR_KEYWORD for each in parameters):
        check_keys(f"{name}.", arguments, [each.name for each in named])
    for each in named:
        if each.default is each.empty and each.name not in arguments:
            raise BonesError(f"{name}.{each.name} is required.")
    if inspect.isabstract(target):
        raise BonesError(
            f"{section['_target_']} must define its abstract method {min(target.__abstractmethods__)}."
        )
    # Partial, so that the constructor's own errors reach the user unwrapped.
    return instantiate(dict(section), _partial_=True, _convert_="all")(**objects)


def build_recipe(section: Any) -> Recipe:
    """A `_target_` that is no recipe is the user's model itself."""
    if isinstance(section, Mapping) and "_target_" in section:
        target = _target("blackbox", section)
        if not (inspect.isclass(target) and hasattr(target, "build") and "__call__" not in dir(target)):
            section = {"_target_": "bones.blackboxes.own.recipes.PythonModel", "model": section}
        if isinstance(section.get("model"), Mapping) and section["_target_"].startswith("bones."):
            rest = {key: value for key, value in section.items() if key != "model"}
            return build("blackbox", rest, model=_own_model(section["model"]))
    return build("blackbox", section)


def _own_model(section: Mapping[str, Any]) -> Any:
    """A class or a factory is called with the settings. A function that still wants rows is the model."""
    if "_target_" not in section:
        raise BonesError("blackbox.model needs a _target_ that names a function, a class or an object.")
    target, arguments = _target("blackbox.model", section), _arguments(section)
    if not (inspect.isclass(target) or inspect.isroutine(target)):
        return target
    if inspect.isroutine(target):
        unmet = [
            each
            for each in inspect.signature(target).parameters.values()
            if each.default is each.empty and each.name not in arguments
        ]
        if any(each.kind != each.VAR_KEYWORD for each in unmet):
            return partial(target, **arguments) if arguments else target
    with seeded_torch(stream(0, "own model")):  # Weights that are not loaded must be the same in every job.
        return build("blackbox.model", section)


def build_explainer(section: Any) -> Explainer:
    explainer = build("explainer", section)
    if not isinstance(explainer, Explainer):
        raise BonesError(f"explainer._target_={section['_target_']} must be a subclass of bones.Explainer.")
    name = type(explainer).__name__
    require_choice(f"{name}.family", explainer.family, ("traditional", "neural", "control"))
    require_choice(f"{name}.estimand", explainer.estimand, ("game", "proxy"))
    return explainer


def method_name(option: str, section: Mapping[str, Any], explainer: Explainer, budget: int) -> str:
    """The option, each setting that is not its constructor's default, and the budget if it applies."""
    parameters = inspect.signature(_target("explainer", section)).parameters
    settings = {
        key: value
        for key, value in sorted(_arguments(section).items())
        if key not in parameters or _plain(parameters[key].default) != value
    }
    words = [option, *(f"{key}={_text(value)}" for key, value in settings.items())]
    if explainer.uses_budget and settings.get("budget") != budget:
        words.append(f"budget={budget}")
    return " ".join(words)


def _target(name: str, section: Mapping[str, Any]) -> Any:
    try:
        return get_object(section["_target_"])
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, BonesError):
            raise cause from None
        raise BonesError(f"Cannot load {name}._target_={section['_target_']}: {describe(cause)}") from error


def _arguments(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "_target_"}


def _plain(default: object) -> object:
    return list(default) if isinstance(default, tuple) else default


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), sort_keys=True)
