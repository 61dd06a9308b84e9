"""Refuses a user's metric that could not be recorded, or would pass for something else."""

import re
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from bones.metrics.base import Metric
from bones.old_names import NEWER_OPTIONS
from bones.support.discovery import built_in_class, built_in_options
from bones.support.errors import BonesError, as_list
from bones.support.schema import check_value

# The other columns of a table of runs, of a leaderboard and of a run's metrics. A test keeps this complete.
_TAKEN = re.compile(
    r"(p|train|inference|blackbox|surrogate)_(l\d|seconds|model_rows|loss|accuracy|r2|gap|kl)"
    r"|.*_(low|high|median|undefined)|efficiency_gap|reference_l1|logits_clipped|held_out_loss|rank|tied_with|seeds?"
    r"|problem(_id)?|data(set)?|blackbox|modality|explainer|method(_version)?|series|budget|family|estimand|sweep"
    r"|skipped|error|instances|players|components|precision|removal|run_id|status|start_time|artifact_uri"
    r"|timed_on|measures|source_saved|reference_kind|problem_settings|background_l1|instances_at_cap"
    r"|library_versions|reference_seconds|suite|imported(_from)?"
    r"|.*_is_bound|is_exact|(p_)?l1_bound|stored_(l1|rounding)"
)
_Heading = Annotated[str, Field(min_length=1, max_length=60, description="text of 1 to 60 characters")]
_Best = Annotated[Literal["low", "high"] | FiniteFloat, Field(description="'low', 'high' or a number")]


def is_reserved(name: str) -> bool:
    """Whether BONES keeps the name for a column of its own."""
    return bool(_TAKEN.fullmatch(name))


def checked_metric(name: object, metric: object) -> Metric:
    """The same metric, if it can be recorded under that `name`."""
    kind = type(metric).__name__
    if not isinstance(metric, Metric):
        raise BonesError(f"The metric {name} must be an instance of bones.Metric, not a {kind}.")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w. -]{0,99}(?<! )", name)):
        raise BonesError(f"A metric's name may hold letters, digits, spaces, _ . and -, unlike {name!r}.")
    is_kept = name in built_in_options("metric") and name not in NEWER_OPTIONS["metric"]
    is_impostor = is_kept and type(metric) is not built_in_class("metric", name)
    if is_impostor or is_reserved(name):
        raise BonesError(
            f"{name!r} is kept for a column of BONES's own. Give the metric {kind} another name."
        )
    check_value(f"{kind}.heading", metric.heading, _Heading | None)
    check_value(f"{kind}.best", metric.best, _Best)
    for need in as_list(metric.needs):
        check_value(f"{kind}.needs", need, Literal["reference", "standard_errors"])
    return metric
