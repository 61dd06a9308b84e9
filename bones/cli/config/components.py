"""Builds the object that a `_target_` section describes."""

import inspect
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from hydra.utils import get_object, instantiate

from bones.cli.config.settings import JobSettings
from bones.explainers.base import Explainer
from bones.explainers.method import Method, as_text, checked_explainer
from bones.explainers.per_row import per_row_if, unwrapped
from bones.explainers.refitted import Refitted
from bones.metrics.base import Metric
from bones.metrics.checks import checked_metric
from bones.models.user_models.recipes import OwnModel, PythonModel
from bones.problem.plan import ProblemSpec
from bones.support.discovery import CONDITIONAL, PER_ROW, built_in_keys, built_in_options, built_in_targets
from bones.support.errors import BonesError, as_list, describe
from bones.support.runtime import seeded_torch, stream
from bones.support.schema import check_keys
from bones.support.tensor_files import digest
from bones.support.urls import PASSWORD
from bones.support.versions import code_version, is_of_user_source, last_saved
from bones.tracking.migrate import migrate_target, migrate_targets


def build(name: str, section: Any, **objects: Any) -> Any:
    """Instantiates a section, whose other keys must be arguments of its `_target_`."""
    if not isinstance(section, Mapping) or "_target_" not in section:
        raise BonesError(f"{name} needs a _target_ that names its class.")
    target, arguments = _target(name, section), _arguments(section) | objects
    check_keys(f"{name}.", arguments, target)
    if inspect.isabstract(target):
        method = min(target.__abstractmethods__)
        raise BonesError(f"{section['_target_']} must define its abstract method {method}.")
    # With `_partial_`, Hydra does not wrap the constructor's own errors.
    return instantiate(migrate_targets(section), _partial_=True, _convert_="all")(**objects)


def build_recipe(section: Any) -> Any:
    """Builds the black box's recipe. A `_target_` that is a model or a predict function is wrapped in one."""
    if isinstance(section, Mapping) and "_target_" in section:
        target = _target("blackbox", section)
        is_recipe = inspect.isclass(target) and hasattr(target, "build") and "__call__" not in dir(target)
        if not (is_recipe or (inspect.isclass(target) and issubclass(target, OwnModel))):
            target, section = PythonModel, {"_target_": "bones.builtin.PythonModel", "model": section}
        if target is PythonModel and isinstance(section.get("model"), Mapping):
            rest = {key: value for key, value in section.items() if key != "model"}
            return build("blackbox", rest, model=_own_model(section["model"]))
    return build("blackbox", section)


def _own_model(section: Mapping[str, Any]) -> Any:
    """Calls a user's class or factory with its settings, or returns a predict function or model as it is."""
    if "_target_" not in section:
        raise BonesError("blackbox.model needs a _target_ that names a function, a class or an object.")
    target, arguments = _target("blackbox.model", section), _arguments(section)
    if not (inspect.isclass(target) or inspect.isroutine(target)):
        return target
    if inspect.isroutine(target):
        parameters = inspect.signature(target).parameters.values()
        unmet = [each for each in parameters if each.default is each.empty and each.name not in arguments]
        if any(each.kind != each.VAR_KEYWORD for each in unmet):
            return partial(target, **arguments) if arguments else target
    with seeded_torch(stream(0, "own model")):  # Weights that are not loaded must be the same in every job.
        return build("blackbox.model", section)


def build_explainer(section: Any) -> Explainer:
    """Builds and validates an explainer, and applies the settings that BONES offers for all samplers."""
    section = _without_inherited(section)
    if common := _common_settings(section):
        section = {key: value for key, value in section.items() if key not in common}
    explainer = build("explainer", section)
    explainer = checked_explainer(f"explainer._target_={section['_target_']}", explainer)
    explainer = per_row_if(common.get(PER_ROW, False), explainer)
    return explainer if (kind := common.get(CONDITIONAL)) is None else Refitted(explainer, kind)


def _common_settings(section: Any) -> dict[str, Any]:
    """Returns `per_row` and `conditional` if they are given, unless the class has such a setting itself."""
    if not isinstance(section, Mapping) or "_target_" not in section:
        return {}
    given = (key for key in (PER_ROW, CONDITIONAL) if key in section)
    return {
        key: section[key]
        for key in given
        if key not in inspect.signature(_target("explainer", section)).parameters
    }


def build_method(option: str, section: Mapping[str, Any], budget: int | str) -> Method:
    """Builds the section's explainer, with the label and the version that identify its runs."""
    explainer = build_explainer(section)
    version = _version("explainer", option, section, unwrapped(explainer), explainer.method_version)
    saved = last_saved(unwrapped(explainer), targets_in(section))
    settings = _changed_settings("explainer", _without_inherited(section))
    unset = [key for key, value in _common_settings(section).items() if not value]
    settings = {key: value for key, value in settings.items() if key not in unset}
    # The label appears in reports, which users share.
    texts = {key: as_text(value) for key, value in settings.items()}
    settings |= {key: PASSWORD.sub(r"\1@", text) for key, text in texts.items() if PASSWORD.search(text)}
    return Method(option, explainer, version, settings, budget, saved)


def _without_inherited(section: Any) -> Any:
    """Drops the null settings that a `_target_` inherits from the built-in option which it overrides."""
    if not isinstance(section, Mapping) or "_target_" not in section or None not in section.values():
        return section
    taken = inspect.signature(_target("explainer", section)).parameters
    takes_any = any(each.kind == each.VAR_KEYWORD for each in taken.values())
    inherited = ({"background_rows"} if takes_any else built_in_keys("explainer")) - taken.keys()
    return {key: value for key, value in section.items() if value is not None or key not in inherited}


def build_metric(name: str, section: Any) -> tuple[Metric, str]:
    """Returns the metric and its version, which includes its settings since no label shows them."""
    if not isinstance(section, Mapping):
        advice = "In its YAML file, a metric's _target_ and settings go under the metric's name."
        raise BonesError(f"metric.{name} is not a metric. {advice}")
    metric = checked_metric(name, build(f"metric.{name}", section))
    version = _version("metric", name, section, metric, metric.version)
    settings = _changed_settings(name, section)
    return metric, f"{version}-{digest(settings)}" if settings else version


def problem_spec(settings: JobSettings, device: torch.device) -> ProblemSpec:
    """Returns the problem that a job's settings describe."""
    loader = build("dataset", settings.dataset)
    recipe = None if settings.blackbox is None else build_recipe(settings.blackbox)
    game, reference, seed = settings.game, settings.reference, settings.problem_seed
    spec = ProblemSpec(loader, recipe, settings.instances, None, game, reference, seed, device)
    for key, section in (("removal", game.removal), ("output", game.output)):
        if isinstance(section, Mapping):
            part = build(f"game.{key}", section)
            code = [code_version(part, 1, targets_in(section)), _changed_settings(f"game.{key}", section)]
            spec = replace(spec, **{key: part}, code=digest([spec.code, section["_target_"], *code]))
    return spec


def _version(group: str, option: str, section: Mapping[str, Any], component: object, declared: object) -> str:
    """Returns the version of an explainer's or a metric's code.

    If a built-in class runs under another built-in option's name, a suffix keeps their runs apart.
    """
    version = code_version(component, declared, targets_in(section))
    target = migrate_target(section["_target_"])
    if option not in built_in_options(group) or target in built_in_targets(f"{group}*/**/{option}.yaml"):
        return version
    return version if is_of_user_source(version) else f"{version}-{digest(target)}"


def _changed_settings(name: str, section: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the settings that differ from the constructor's defaults."""
    parameters = inspect.signature(_target(name, section)).parameters.values()
    defaults = {each.name: each.default for each in parameters}
    defaults |= {key: list(default) for key, default in defaults.items() if isinstance(default, tuple)}
    return {key: value for key, value in _arguments(section).items() if defaults.get(key, ...) != value}


def targets_in(setting: object) -> list[str]:
    """Returns every `_target_` in a setting, at any depth."""
    if isinstance(setting, Mapping):
        return [*as_list(setting.get("_target_")), *targets_in(list(setting.values()))]
    return [target for each in setting for target in targets_in(each)] if isinstance(setting, list) else []


def _target(name: str, section: Mapping[str, Any]) -> Any:
    try:
        return get_object(migrate_target(section["_target_"]))
    except (ImportError, ValueError) as error:
        cause = error.__cause__ or error
        if isinstance(cause, BonesError):
            raise cause from None
        module, _, member = str(section["_target_"]).rpartition(".")
        file = getattr(sys.modules.get(module), "__file__", None) if error.__cause__ else None
        reason = f"the module {module} is {file}, which has no {member}." if file else describe(cause)
        raise BonesError(f"Cannot load {name}._target_={section['_target_']}: {reason}") from error


def _arguments(section: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "_target_"}
