"""Aggregates runs into one row per method, and distances into P-scores."""

from typing import Any

import numpy as np
import pandas as pd

from bones.report.metric_info import MetricInfo, MetricInfos
from bones.report.statistics.bounds import with_bounds, without_rounding
from bones.support.discovery import built_in_options
from bones.support.versions import is_built_in

STORED_DISTANCE = ["stored_l1", "stored_rounding"]
"""For a run that did not score `l1`: the L1 error of its stored values, and the rounding tolerance."""
P_BOUND = "p_l1_bound"
"""The metric that marks a stored run which its reference cannot resolve. It holds the bound on the L1."""
_TRAITS = [
    "explainer",
    "method_version",
    "series",
    "method_budget",
    "background_sample",
    "family",
    "estimand",
]


def counted_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the finished runs that were not skipped, oldest first."""
    is_counted = (runs["status"] == "FINISHED") & runs["skipped"].isna()
    return runs[is_counted].sort_values("start_time", kind="stable")


def newest_runs(counted: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Returns the newest run that measured `metric`, for each method and seed."""
    measured = counted.reindex(columns=["run_id", "start_time", "method", "seed", metric])
    measured = measured.dropna(subset=metric)
    return measured.sort_values("start_time", kind="stable").drop_duplicates(["method", "seed"], keep="last")


def skipped_and_failed(runs: pd.DataFrame) -> pd.DataFrame:
    """Returns the skipped and failed runs that no later run has replaced, with `outcome` and `reason`."""
    counted = counted_runs(runs)
    succeeded = counted.groupby(["method", "seed"])["start_time"].max().to_dict()
    others = runs.drop(counted.index).sort_values("start_time")
    others = others.drop_duplicates(["method", "seed"], keep="last")
    is_last = [succeeded.get((run.method, run.seed), -1) < run.start_time for run in others.itertuples()]
    if (others := others.loc[is_last]).empty:
        return pd.DataFrame(columns=["method", "outcome", "reason", "seeds"])
    outcomes = others["status"].replace({"FINISHED": "skipped", "RUNNING": "not finished"}).str.lower()
    others = others.assign(outcome=outcomes, reason=others["skipped"].fillna(others["error"]).fillna(""))
    seeds = others.groupby(["method", "outcome", "reason"])["seed"].agg(lambda each: " ".join(map(str, each)))
    return seeds.rename("seeds").reset_index()


def method_table(runs: pd.DataFrame, metrics: MetricInfos) -> pd.DataFrame:
    """Returns a row per method from one problem's comparable runs, with bounds and P recomputed.

    Each metric is the mean over the method's seeds, from the newest run per seed that measured it.
    """
    by_method = counted_runs(runs).groupby(["method", "seed"]).last().groupby("method")
    traits = by_method[_TRAITS].last()
    methods = by_method.mean(numeric_only=True).join(traits).assign(seeds=by_method.size())
    found = methods.reindex(columns=["l1", *STORED_DISTANCE]).astype(float)
    rounding = metrics["l1"].tolerance if "l1" in metrics else found["stored_rounding"].max()
    methods = methods.drop(columns=[*STORED_DISTANCE, P_BOUND], errors="ignore")
    methods["is_exact"], l1 = is_exact_by_design(traits), found["l1"].fillna(found["stored_l1"])
    methods = with_bounds(methods, metrics, l1, np.nan_to_num(rounding), sampling_error(runs))
    return with_p_scores(methods, list(methods.index[methods["family"] != "control"]), metrics)


def sampling_error(runs: pd.DataFrame) -> float | None:
    """Returns the estimated L1 error of these runs' reference, or None if it is not sampled."""
    known = runs.reindex(columns=["reference_l1", "reference_kind"])
    error = float(known["reference_l1"].astype(float).fillna(0).max())
    return error if error > 0 or (known["reference_kind"] == "sampled").any() else None


def reference_seconds(runs: pd.DataFrame, setup: str) -> float | None:
    """Returns an exact reference's time per instance on that setup, from the newest run that logged it."""
    counted = counted_runs(runs)
    known = counted[counted["timed_on"] == setup].get("reference_seconds", pd.Series()).dropna()
    return float(known.iloc[-1]) if len(known) and sampling_error(runs) is None else None


def is_exact_by_design(traits: pd.DataFrame) -> pd.Series:
    """Marks the built-in methods that neither sample, train nor approximate."""
    is_ours = traits["explainer"].isin(built_in_options("explainer"))
    is_ours &= traits["method_version"].map(is_built_in).astype(bool)
    takes_no_budget = traits["method_budget"].isna()
    return is_ours & takes_no_budget & (traits["family"] == "traditional") & (traits["estimand"] == "game")


def with_p_scores(methods: pd.DataFrame, competitors: list[Any], metrics: MetricInfos) -> pd.DataFrame:
    """Adds `p_<name>` among the `competitors`, for each distance that `methods` has."""
    for name in (name for name in distances(metrics) if name in methods):
        errors = without_rounding(methods, name, metrics[name]).loc[competitors].dropna()
        scores = p_scores(errors.to_frame().T, metrics[name])
        methods = methods.assign(**{f"p_{name}": scores.iloc[0]})
    return methods


def distances(metrics: MetricInfos) -> list[str]:
    """Returns the names of the metrics that get a P-score."""
    return [name for name, info in metrics.items() if info.power]


def p_scores(table: pd.DataFrame, info: MetricInfo) -> pd.DataFrame:
    """Scales each row of distances [R, methods] linearly, from 1 for the closest to 0 for the farthest.

    Distances that differ from the next by rounding alone are tied with it. A row with a NaN is all NaN.
    """
    given, root = table.to_numpy(float), 1 / (info.power or 1)
    order = given.argsort(1)
    ordered = np.take_along_axis(given, order, 1)
    is_apart = np.diff(ordered**root, prepend=-np.inf) > info.tolerance
    tied = np.maximum.accumulate(np.where(is_apart, ordered, 0), 1)
    excess = tied - tied[:, :1]
    scores = 1 - excess / np.where(excess[:, -1:] > 0, excess[:, -1:], 1)
    scores[np.isnan(given).any(1)] = np.nan
    return pd.DataFrame(np.take_along_axis(scores, order.argsort(1), 1), table.index, table.columns)
