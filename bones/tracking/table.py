"""Stored runs as the table that `bones.report` reads."""

from collections.abc import Mapping, Sequence

import pandas as pd
from mlflow.entities import Run

from bones.errors import BonesError
from bones.tracking.record import FORMAT_VERSION

_TAGS = (
    *("problem_id", "problem", "dataset", "blackbox", "modality"),
    *("explainer", "method", "family", "estimand", "sweep", "skipped", "error"),
)
_PARAMS = ("seed", "instances", "players", "game.removal", "game.background", "precision")
_COLUMNS = (*_TAGS, *_PARAMS, "data", "run_id", "status", "start_time", "artifact_uri", "timed_on")


def table_of(runs: Sequence[Run]) -> pd.DataFrame:
    return pd.DataFrame([_row(run) for run in runs]) if runs else pd.DataFrame(columns=_COLUMNS)


def timed_on(params: Mapping[str, str]) -> str:
    """Times compare only where this is equal. The oldest runs do not name their processor."""
    device, threads = params.get("device"), params.get("threads")
    device = params.get("processor", device) if device == "cpu" else device
    return f"{device} ({threads} thread{'s' * (threads != '1')}, {params.get('launcher')} launcher)"


def _row(run: Run) -> dict[str, object]:
    tags, params = run.data.tags, run.data.params
    if int(tags.get("format_version", FORMAT_VERSION)) > int(FORMAT_VERSION):
        raise BonesError(f"The run {run.info.run_id} is in a later format than this BONES reads. Upgrade it.")
    return {
        **run.data.metrics,
        **{name: tags.get(name) for name in _TAGS},
        **{name: params.get(name) for name in _PARAMS},
        "data": tags.get("data") or tags.get("dataset"),
        "run_id": run.info.run_id,
        "status": run.info.status,
        "start_time": run.info.start_time,
        "artifact_uri": run.info.artifact_uri,
        "timed_on": timed_on(params),
    }
