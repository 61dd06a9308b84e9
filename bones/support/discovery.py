"""Finds what the package ships by listing its folders, so that nothing has to be registered."""

from functools import cache
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from pkgutil import iter_modules, resolve_name
from types import ModuleType
from typing import Any

import yaml


@cache
def built_in_options(group: str) -> list[str]:
    """The names of the YAML files in one of the configuration's groups."""
    names = (file.name for file in (files("bones.conf") / group).iterdir())
    return sorted(name.removesuffix(".yaml") for name in names if name.endswith(".yaml"))


@cache
def built_in_class(group: str, option: str) -> Any:
    """The class that the YAML file of an explainer or a metric names, found without Hydra."""
    section = _contents(group, option)
    return resolve_name(section.get(option, section)["_target_"])


@cache
def built_in_keys(group: str) -> set[str]:
    """The settings that any of a group's YAML files has."""
    return {key for option in built_in_options(group) for key in _contents(group, option)}


@cache
def requires_path(group: str, option: str) -> bool:
    """Whether the option is a built-in one that reads whatever the user names as its `path`."""
    section = _contents(group, option) if option in built_in_options(group) else {}
    return bool(section.get(group, section).get("path") == "???")


def _contents(group: str, option: str) -> Any:
    return yaml.safe_load((files("bones.conf") / group / f"{option}.yaml").read_text(encoding="utf-8"))


def modality_names() -> list[str]:
    """The folders under `bones/modalities`."""
    return [folder.name for folder in iter_modules(import_module("bones.modalities").__path__)]


def modality_module(modality: str, part: str) -> ModuleType | None:
    """A modality's `plan` or `figure`, if there is such a modality and it has that module."""
    name = f"bones.modalities.{modality}.{part}"
    return import_module(name) if modality in modality_names() and find_spec(name) else None
