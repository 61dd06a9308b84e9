"""Stored runs as the table that `bones.report` reads."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from mlflow.entities import Run

from bones.explainers.budget import PATTERN
from bones.support.errors import BonesError
from bones.tracking.store.record import FORMAT_VERSION

_TAGS = (
    *("problem_id", "problem", "dataset", "blackbox", "explainer", "method", "method_version"),
    *("source_saved", "family", "estimand", "sweep", "suite", "skipped", "error"),
    *("imported", "imported_from"),
)
_PARAMS = ("seed", "instances", "players", "precision", "reference_kind")
_OF_THE_PROBLEM = ("dataset.", "blackbox.", "game.", "reference_kind")
_DERIVED = (
    "data",
    "modality",
    "series",
    "budget",
    "removal",
    "components",
    "measures",
    "timed_on",
    "problem_settings",
    "library_versions",
)


def runs_table(runs: Sequence[Run]) -> pd.DataFrame:
    """A row for each run, whichever release stored it. `imported` is missing for the store's own runs."""
    columns = (*_TAGS, *_PARAMS, *_DERIVED, "run_id", "status", "start_time", "artifact_uri")
    return (
        _own_runs_last(pd.DataFrame([_row(run) for run in runs])) if runs else pd.DataFrame(columns=columns)
    )


def first_id(run: Run) -> str:
    """The run's id in the store that made it, which it keeps wherever it travels."""
    return str(run.data.tags.get("imported", run.info.run_id))


def timed_on(params: Mapping[str, str], imported_from: str | None = None) -> str:
    """Times compare only where this is equal. The oldest runs do not name their processor."""
    device, threads = params.get("device"), params.get("threads")
    device = params.get("processor", device) if device == "cpu" else device
    unit = "thread" if threads == "1" else "threads"
    origin = f", imported from {imported_from}" if imported_from else ""
    return f"{device} ({threads} {unit}, {params.get('launcher')} launcher{origin})"


def series_of(method: str) -> str:
    """A method's label less its budget."""
    return re.sub(rf" budget=({PATTERN})$", "", method)


def stored_measures(tags: Mapping[str, str], params: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """By metric, the fields of its `Measure`. There are none in a run from before those were stored."""
    chosen = (re.fullmatch(r"metric\.([^.]+)\._target_", key) for key in params)
    keys = (key for key in tags if key.startswith("metric."))
    described = {key.removeprefix("metric."): json.loads(tags[key]) for key in keys}
    return {match[1]: {} for match in chosen if match} | described


def _own_runs_last(table: pd.DataFrame) -> pd.DataFrame:
    """Dates the imported runs back, in their order, to before the store's own.

    Where runs differ in a method's version, a metric's version or one seed's scores, the newest counts.
    That must not let a stranger's run, or a stranger's clock, push the user's own off a leaderboard.
    """
    times, is_imported = table["start_time"], table["imported"].notna()
    if is_imported.any() and not is_imported.all():
        table.loc[is_imported, "start_time"] -= max(
            0, times[is_imported].max() - times[~is_imported].min() + 1
        )
    return table


def _coalitions(params: Mapping[str, str]) -> object:
    """A budget in model rows may come to a fraction of one coalition."""
    rows = re.fullmatch(r"(\d+)rows", params.get("budget_asked", ""))
    return int(rows[1]) / int(params["components"]) if rows else params.get("budget")


def _row(run: Run) -> dict[str, object]:
    tags, params = run.data.tags, run.data.params
    if int(tags.get("format_version", FORMAT_VERSION)) > int(FORMAT_VERSION):
        raise BonesError(f"The run {run.info.run_id} is in a later format than this BONES reads. Upgrade it.")
    # Older runs lack the tags `data` and `modality`, and the params `components` and `game.target_class`.
    components = params.get("game.background") if params.get("game.removal") == "marginal" else "1"
    settings = {"game.target_class": "None", **params}.items()
    series = series_of(method := tags.get("method", ""))
    return {
        **run.data.metrics,
        **{name: tags.get(name) for name in _TAGS},
        **{name: params.get(name) for name in _PARAMS},
        **{name: getattr(run.info, name) for name in ("run_id", "status", "start_time", "artifact_uri")},
        "data": tags.get("data") or tags.get("dataset"),
        "modality": tags.get("modality", "table"),
        "series": series,
        "budget": _coalitions(params) if series != method else None,
        "removal": params.get("game.removal"),
        "components": params.get("components", components),
        "measures": stored_measures(tags, params),
        "timed_on": timed_on(params, tags.get("imported_from")),
        "library_versions": tags.get("versions", ""),
        "problem_settings": str(sorted(item for item in settings if item[0].startswith(_OF_THE_PROBLEM))),
    }
