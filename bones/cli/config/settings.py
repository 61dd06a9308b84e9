"""The schema of a job's configuration. Hydra accepts any key after a `+`, even a misspelt one."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Annotated, Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import Field

from bones.problem.settings import GameSettings, ReferenceSettings
from bones.support.errors import BonesError
from bones.support.schema import Count, DeviceName, Flag, NonNegative, Positive, Settings, check_keys

# Saved configurations from releases without these keys must still run, and a launcher's keys come with it.
_OPTIONAL = (
    "blackbox",
    "metric",
    "grid",
    "spans",
    "groups",
    "target_class",
    "summary",
    "suite",
    "limits",
    "job_minutes",
    "expected_hours",
)
_OPTIONAL_FOR_LAUNCHERS = ("workers", "partition", "time", "memory", "cpus", "gpus")


@dataclass(frozen=True)
class HardwareSettings(Settings, section="hardware"):
    """`threads=None` leaves torch's own choice. The later keys are those of the launchers."""

    device: DeviceName
    threads: Count | None
    workers: Count | None = None
    partition: str | None = None
    time: Annotated[int, Field(ge=1, title="minutes", description="a whole number of at least 1")] | None = (
        None
    )
    memory: Annotated[int, Field(ge=1, title="GB", description="a whole number of at least 1")] | None = None
    cpus: Count | None = None
    gpus: NonNegative | None = None


@dataclass(frozen=True)
class TrackingSettings(Settings, section="tracking"):
    """The MLflow experiment, and whether a sweep ends with a summary run."""

    experiment: object
    summary: Flag = True


@dataclass(frozen=True)
class LimitSettings(Settings, section="limits"):
    """How long a job may run, and how long one of its phases may be expected to. None is no limit."""

    job_minutes: Positive | None = None
    expected_hours: Positive | None = 168


@dataclass(frozen=True, kw_only=True)
class JobSettings(Settings):
    """The first four are components, whose keys are their constructors' parameters."""

    dataset: Any
    blackbox: Any = None
    explainer: Any
    metric: Annotated[Mapping[str, Any], Field(description="a mapping from each metric's name to its class")]
    budget: Any  # `Budget.of` checks it.
    instances: Count | None
    seed: NonNegative
    problem_seed: NonNegative
    resume: Flag
    suite: Count | None = None
    game: GameSettings
    reference: ReferenceSettings
    hardware: HardwareSettings
    tracking: TrackingSettings
    limits: LimitSettings = field(default_factory=LimitSettings)


_SECTIONS: dict[str, Any] = {each.name: each.type for each in fields(JobSettings) if is_dataclass(each.type)}


def job_settings(config: Mapping[str, Any]) -> JobSettings:
    """What `resolve_config` returned, with its values checked."""
    sections = {name: schema(**config.get(name, {})) for name, schema in _SECTIONS.items()}
    return JobSettings(**{**config, **sections})


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """The configuration as plain values, with its keys checked."""
    check_config_keys(config)
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise BonesError(f"{error.full_key} is required: add {error.full_key}=... to the command.") from error
    except OmegaConfBaseException as error:
        raise BonesError(f"Cannot resolve {error.full_key}: {str(error).splitlines()[0]}") from error
    return {**values, "metric": values.get("metric", {})}


def check_config_keys(config: DictConfig) -> None:
    """Checks every key but the components'. Nothing is resolved, so a sweep can do it before its jobs."""
    values: Any = OmegaConf.to_container(config)
    values.pop("hydra", None)
    check_keys("", values, JobSettings, _OPTIONAL)
    for name, schema in _SECTIONS.items():
        check_keys(f"{name}.", values.get(name, {}), schema, _OPTIONAL + _OPTIONAL_FOR_LAUNCHERS)


def flattened(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted key. The groups stay one value, since their names may hold what MLflow refuses in a key."""
    flat: dict[str, Any] = {}
    for key, value in section.items():
        is_section = isinstance(value, Mapping) and f"{prefix}{key}" != "game.groups"
        flat |= flattened(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
    return flat
