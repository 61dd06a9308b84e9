"""Converts what earlier releases stored to the current layout. No other module knows their layouts."""

from collections.abc import Mapping
from typing import Any

from bones.support.discovery import built_in_targets

# Settings that format 1 may lack, with the values that reproduce its behaviour.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "game": {"grid": 3, "spans": 10, "groups": None, "target_class": None},
    "tracking": {"summary": True},
    "limits": {"job_minutes": None, "expected_hours": 168},
}
# Likewise for version 1 of an explainer, since later versions have other defaults.
_ADDED_EXPLAINER_SETTINGS: dict[str, dict[str, Any]] = {
    "bones.builtin.Amortized": {"labels": "walks", "optimizer": "adamw"},
    "bones.builtin.UNetFastSHAP": {"encoder": None, "encoder_path": None},
}


def migrate_target(target: Any) -> Any:
    """Returns the stable name of a built-in class that `target` names by its module. Others are unchanged."""
    package, _, path = str(target).partition(".")
    stable = f"bones.builtin.{path.rpartition('.')[2]}"
    return stable if package == "bones" and stable in built_in_targets() else target


def migrate_targets(setting: Any) -> Any:
    """Returns a copy of a setting with `migrate_target` applied to each `_target_`, at any depth."""
    if isinstance(setting, Mapping):
        return _migrate_component({key: migrate_targets(value) for key, value in setting.items()})
    return list(map(migrate_targets, setting)) if isinstance(setting, list) else setting


def migrate_config(config: Mapping[str, Any], method_version: str | None = None) -> dict[str, Any]:
    """Returns a job's configuration in the current layout. A current one is returned unchanged.

    A `_target_` inside a component's settings keeps its spelling, because it is part of the method's label.

    Args:
        config: A saved configuration, or one that was composed from a user's YAML files.
        method_version: The version of the explainer, if a stored run saved the configuration.
    """
    config = {name: _migrate_component(section) for name, section in config.items()}
    if isinstance(metrics := config.get("metric"), dict):
        config["metric"] = {name: _migrate_component(section) for name, section in metrics.items()}
    added = _ADDED_SETTINGS
    if method_version == "1":
        added = added | {"explainer": _ADDED_EXPLAINER_SETTINGS.get(config["explainer"]["_target_"], {})}
    for name, defaults in added.items():
        if isinstance(section := config.get(name, {}), dict):
            config[name] = section | {key: value for key, value in defaults.items() if key not in section}
    return config


def _migrate_component(section: Any) -> Any:
    has_target = isinstance(section, dict) and "_target_" in section
    return section | {"_target_": migrate_target(section["_target_"])} if has_target else section
