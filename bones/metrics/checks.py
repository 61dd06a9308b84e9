"""Validates a metric and the name under which it is recorded."""

import re
from typing import Annotated, Literal

from pydantic import Field, FiniteFloat

from bones.metrics.base import Metric
from bones.support.discovery import built_in_class
from bones.support.errors import BonesError, as_list
from bones.support.schema import check_value

# The other columns of a table of runs, of a leaderboard and of a run's metrics. A test keeps this complete.
_RESERVED = re.compile(
    r"(p|train|inference|blackbox|surrogate)_(l\d|seconds|model_rows|loss|accuracy|r2|gap|kl)"
    r"|.*_(low|high|median|undefined)|efficiency_gap|reference_l1|logits_clipped|held_out_loss|rank|tied_with|seeds?"
    r"|problem(_id)?|data(set)?|blackbox|modality|explainer|method(_version|_budget)?|series|budget|family|estimand|sweep"
    r"|skipped|error|instances|players|components|precision|removal|run_id|status|start_time|artifact_uri"
    r"|timed_on|measures|reference_kind|problem_settings|(background|distribution)_l1|instances_at_cap"
    r"|library_versions|reference_seconds|background_sample|suite|index_name|imported(_from)?"
    r"|.*_is_bound|is_exact|(p_)?l1_bound|stored_(l1|rounding)"
)
_Heading = Annotated[str, Field(min_length=1, max_length=60, description="text of 1 to 60 characters")]
_Best = Annotated[Literal["low", "high"] | FiniteFloat, Field(description="'low', 'high' or a number")]


def is_reserved(name: str) -> bool:
    """Returns whether the name is reserved for one of BONES's own columns."""
    return bool(_RESERVED.fullmatch(name))


def checked_metric(name: object, metric: object) -> Metric:
    """Returns the metric, or raises a `BonesError` if it cannot be recorded under `name`."""
    kind = type(metric).__name__
    if not isinstance(metric, Metric):
        raise BonesError(f"The metric {name} must be an instance of bones.Metric, not a {kind}.")
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w. -]{0,99}(?<! )", name)):
        raise BonesError(f"A metric's name may hold letters, digits, spaces, _ . and -, unlike {name!r}.")
    # Bounds, limits on the error and the checks of an export all read the column `l1`.
    if is_reserved(name) or (name == "l1" and type(metric) is not built_in_class("metric", "l1")):
        raise BonesError(
            f"{name!r} is reserved for a column of BONES's own. Give the metric {kind} another name."
        )
    check_value(f"{kind}.heading", metric.heading, _Heading | None)
    check_value(f"{kind}.best", metric.best, _Best)
    for need in as_list(metric.needs):
        check_value(f"{kind}.needs", need, Literal["reference", "standard_errors"])
    return metric
