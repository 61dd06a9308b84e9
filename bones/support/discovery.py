"""Finds the built-in options and modalities by listing the package's folders."""

import re
from functools import cache
from importlib import import_module
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from pkgutil import iter_modules, resolve_name
from types import ModuleType
from typing import Any

import yaml

BUILT_IN = Path(str(files("bones.conf")))
"""The package's configuration folder."""
PER_ROW, CONDITIONAL = "per_row", "conditional"
"""The settings that every sampler takes, including a user's, although no YAML file lists them."""


@cache
def built_in_options(group: str) -> list[str]:
    """Returns the names of the YAML files in one of the configuration's groups."""
    return sorted(path.stem for path in (BUILT_IN / group).glob("*.yaml"))


@cache
def built_in_targets(pattern: str = "**/*.yaml") -> frozenset[str]:
    """Returns each `_target_` in the configuration files that match a glob pattern."""
    texts = (path.read_text(encoding="utf-8") for path in BUILT_IN.glob(pattern))
    return frozenset(target for text in texts for target in re.findall(r"_target_: ([\w.]+)", text))


@cache
def built_in_class(group: str, option: str) -> Any:
    """Returns the class that the YAML file of an explainer or a metric names, without importing Hydra."""
    section = _contents(group, option)
    return resolve_name(section.get(option, section)["_target_"])


@cache
def built_in_keys(group: str) -> set[str]:
    """Returns the names of the settings in all of a group's YAML files."""
    return {key for option in built_in_options(group) for key in _contents(group, option)}


@cache
def requires_path(group: str, option: str) -> bool:
    """Returns whether the option is a built-in one that reads the file which the user gives as `path`."""
    section = _contents(group, option) if option in built_in_options(group) else {}
    return bool(section.get(group, section).get("path") == "???")


def _contents(group: str, option: str) -> Any:
    return yaml.safe_load((BUILT_IN / group / f"{option}.yaml").read_text(encoding="utf-8"))


def modality_names() -> list[str]:
    """Returns the names of the folders under `bones/modalities`."""
    return [folder.name for folder in iter_modules(import_module("bones.modalities").__path__)]


def modality_module(modality: str, part: str) -> ModuleType | None:
    """Imports one of a modality's modules, such as `plan` or `figure`. Returns None if it does not exist."""
    name = f"bones.modalities.{modality}.{part}"
    return import_module(name) if modality in modality_names() and find_spec(name) else None
