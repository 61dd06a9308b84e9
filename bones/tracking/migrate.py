"""Converts the runs and configurations of earlier releases to the current layout.

No other module knows those layouts. A run is converted in memory whenever it is read from a store, an export
or a saved `RunRecord`, and the result is not written back, since MLflow cannot change a run's params. An
interruption or a second process can therefore do no harm, and a read-only store works. Each format keeps the
earlier ones' names, so MLflow's UI can compare them.

A run whose code cannot be identified gets `UNKNOWN_VERSION`. Only a later job has the source files that can
identify it, so `Store.fill_unknown_versions` then stores that one tag.

Format 1 had several layouts, so each step fills in only what a run lacks. Format 3 adds the model of a neural
explainer, which earlier runs did not keep.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

from bones.explainers.budget import PATTERN
from bones.support.discovery import built_in_targets
from bones.support.errors import BonesError

FORMAT_VERSION = "3"
UNKNOWN_VERSION = "unknown"
"""The version of a user's code in a run that did not record one. See `Store.fill_unknown_versions`."""
_READABLE_FORMATS = ("1", "2", FORMAT_VERSION)
IN_LATER_FORMAT = " and ".join(f"tags.format_version != '{each}'" for each in _READABLE_FORMATS)
MAY_LACK_VERSION = "tags.format_version = '1'"
"""MLflow conditions for the runs that cannot be read, and for those that may have `UNKNOWN_VERSION`."""

# Settings that earlier formats may lack, with the values that reproduce their results.
_ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "game": {
        "grid": 3,
        "spans": 10,
        "groups": None,
        "target_class": None,
        "index": "shapley",
        "order": None,
        "conditional": "auto",
    },
    "tracking": {"summary": True, "model": True},
    "limits": {"job_minutes": None, "expected_hours": 168},
}
# Likewise for version 1 of an explainer, since later versions have other defaults.
_ADDED_EXPLAINER_SETTINGS: dict[str, dict[str, Any]] = {
    "bones.builtin.Amortized": {"labels": "walks", "optimizer": "adamw"},
    "bones.builtin.UNetFastSHAP": {"encoder": None, "encoder_path": None},
}


class LaterFormatError(BonesError):
    """A run is in a format that only a later release of BONES can read."""


@dataclass(frozen=True)
class RunFields:
    """The parts of a run that `migrate_run` reads. It changes the three dictionaries in place."""

    start_time: int
    tags: dict[str, str]
    params: dict[str, str]
    metrics: dict[str, float]


_ReadArrays = Callable[[tuple[str, ...]], Mapping[str, Any]]
_Search = Callable[[str], Iterable[RunFields]]


def require_readable(tags: Mapping[str, str], subject: str) -> None:
    """Raises a `LaterFormatError` that starts with `subject` if a run with these tags cannot be read."""
    if (found := tags.get("format_version", "1")) not in _READABLE_FORMATS:
        raise LaterFormatError(
            f"{subject} in a later format ({found[:20]!r}) than this BONES reads ({FORMAT_VERSION}). "
            "Upgrade BONES."
        )


def migrate_run(run: RunFields, read_arrays: _ReadArrays, search: _Search) -> None:
    """Converts a job's run to the current format, in place. A current run is left unchanged.

    Args:
        run: The run as it was stored.
        read_arrays: Returns the run's arrays whose names have one of the prefixes, or none if they are lost.
        search: Returns at least the unconverted runs, stored beside this one, that meet an MLflow condition.
    """
    tags, params = run.tags, run.params
    require_readable(tags, "A run is")
    if params:  # A run that was killed as it started has none.
        for section, key in (
            ("tracking", "model"),
            ("game", "index"),
            ("game", "order"),
            ("game", "conditional"),
        ):
            params.setdefault(f"{section}.{key}", str(_ADDED_SETTINGS[section][key]))
    if tags.get("format_version") not in ("2", FORMAT_VERSION):
        _from_format_1(run, read_arrays, search)
    tags["format_version"] = FORMAT_VERSION


def _from_format_1(run: RunFields, read_arrays: _ReadArrays, search: _Search) -> None:
    tags, params = run.tags, run.params
    if params:
        params |= _converted_params(params)
    tags |= {"data": tags.get("dataset", ""), "modality": "table", **_label_tags(run), **tags}
    if "method_version" not in tags:
        tags["method_version"] = _method_version(run, search)
    _describe_metrics(run, read_arrays)
    tags.pop("source_saved", None)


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


def _converted_params(params: Mapping[str, str]) -> dict[str, str]:
    """Returns the params that the run lacks, and its components' targets under their stable names."""
    added = {
        f"{name}.{key}": str(value) for name, each in _ADDED_SETTINGS.items() for key, value in each.items()
    }
    is_marginal = params.get("game.removal") == "marginal"
    added["components"] = params.get("game.background", "1") if is_marginal else "1"
    copies = {"budget_asked": "budget", "processor": "device"}
    added |= {new: params[old] for new, old in copies.items() if old in params}
    targets = filter(re.compile(r"(dataset|blackbox|explainer|metric\..+)\._target_").fullmatch, params)
    return added | dict(params) | {key: migrate_target(params[key]) for key in targets}


def _label_tags(run: RunFields) -> dict[str, str]:
    """Splits the method's label into the tags `series` and `method_budget`."""
    label = run.tags.get("method", "")
    series, _, budget = label.rpartition(" budget=")
    # A user's explainer may have a setting of its own named `budget`.
    is_jobs_budget = budget == run.params.get("budget_asked", run.params.get("budget", budget))
    if series and is_jobs_budget and re.fullmatch(PATTERN, budget):
        return {"series": series, "method_budget": budget}
    return {"series": label}


def _method_version(run: RunFields, search: _Search) -> str:
    """Infers the explainer's version, which a0c5a14 did not record.

    Every built-in explainer had version 1. For a user's explainer, d7ed6c0 recorded when its files were last
    saved. If that was before this run, the later run had the same code.
    """
    keys = filter(re.compile(r"explainer\.(.+\.)?_target_").fullmatch, run.params)
    if all(migrate_target(run.params[key]) in built_in_targets() for key in keys):
        return "1"
    method = _method_key(run)
    for later in search("tags.source_saved != ''"):
        saved = float(later.tags.get("source_saved", "inf"))
        if saved <= run.start_time <= later.start_time and _method_key(later) == method:
            return later.tags["method_version"]
    return UNKNOWN_VERSION


def _method_key(run: RunFields) -> tuple[str | None, ...]:
    return run.tags.get("problem_id"), run.tags.get("imported_from"), _label_tags(run)["series"]


def _describe_metrics(run: RunFields, read_arrays: _ReadArrays) -> None:
    """Adds each metric's description and median, which a0c5a14 did not record."""
    found = filter(None, map(re.compile(r"metric\.([^.]+)\._target_").fullmatch, run.params))
    targets = {each[1]: run.params[each[0]] for each in found if each[1] in run.metrics}
    undescribed = [name for name in targets if f"metric.{name}" not in run.tags]
    without_median = [name for name in targets if f"{name}_median" not in run.metrics]
    if not undescribed and not without_median:
        return
    # Imported here because the command's first process converts configurations, and must start quickly.
    import pandas as pd
    import torch

    from bones.report.metric_info import LAST, MetricInfo, describe_metrics

    arrays = read_arrays(("score_", "reference", "empty"))
    for name in (name for name in without_median if f"score_{name}" in arrays):
        run.metrics[f"{name}_median"] = float(pd.Series(arrays[f"score_{name}"]).dropna().median())
    scale = [torch.tensor(arrays[name]) for name in ("reference", "empty") if "reference" in arrays]
    for name in undescribed:
        info = MetricInfo(name, version=UNKNOWN_VERSION)
        if targets[name] in built_in_targets("metric/*.yaml"):
            info = describe_metrics({name: resolve_name(targets[name])()}, *scale)[name]
            info = replace(info, version="1", precedence=info.precedence or LAST)
        run.tags[f"metric.{name}"] = info.to_json()


def _migrate_component(section: Any) -> Any:
    has_target = isinstance(section, dict) and "_target_" in section
    return section | {"_target_": migrate_target(section["_target_"])} if has_target else section
