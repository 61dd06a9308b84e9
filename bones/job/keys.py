"""Checks a configuration's keys. Hydra accepts any key after a `+`, so a misspelt one would do nothing."""

from collections.abc import Collection, Mapping
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from bones.errors import BonesError, suggest

_COMPONENTS = ("dataset", "blackbox", "explainer", "metric")
_VALUES = ("budget", "instances", "seed", "problem_seed", "resume")
_LAUNCHER_KEYS = ("workers", "partition", "time", "memory", "cpus", "gpus")
_SECTIONS = {
    "game": ("removal", "background", "output", "target", "surrogate_steps", "grid"),
    "reference": ("mode", "max_rows", "budget"),
    "hardware": ("device", "threads", *_LAUNCHER_KEYS),
    "tracking": ("experiment", "summary"),
}
# Saved configurations from releases without these keys must still run, and a launcher's come with it.
_OPTIONAL = {"game.grid", "tracking.summary", *(f"hardware.{key}" for key in _LAUNCHER_KEYS)}


def resolved(config: DictConfig) -> dict[str, Any]:
    """The configuration as plain values, with its fixed keys checked."""
    check_fixed_keys(config)
    try:
        settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise BonesError(f"{error.full_key} is required: add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise BonesError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from error
    return {**settings, "metric": settings.get("metric", {})}


def check_fixed_keys(config: DictConfig) -> None:
    """Checks every key but the components', which their constructors decide."""
    settings: Any = OmegaConf.to_container(config)
    settings.pop("hydra", None)
    settings.setdefault("metric", {})
    check_keys("", settings, [*_COMPONENTS, *_VALUES, *_SECTIONS], required=True)
    for name, keys in _SECTIONS.items():
        check_keys(f"{name}.", settings[name], keys, required=True)


def check_keys(prefix: str, section: object, known: Collection[str], required: bool = False) -> None:
    if not isinstance(section, Mapping):
        raise BonesError(
            f"{prefix[:-1]} is a section, not a value: set one of its keys ({', '.join(known)})."
        )
    for key in section:
        if key not in known:
            raise BonesError(f"{prefix}{key} is not a setting. {suggest(key, known)}")
    if required and (
        missing := [key for key in known if key not in section and f"{prefix}{key}" not in _OPTIONAL]
    ):
        raise BonesError(f"{prefix}{missing[0]} is required and cannot be removed.")


def flattened(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= (
            flattened(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
        )
    return flat
