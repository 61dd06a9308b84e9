"""Decides which runs count, so that results of different versions of a method or a metric are not mixed."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from bones.metrics.base import Distance, ReferenceMetric
from bones.report.metric_info import FIRST, LAST, MetricInfo, describe_metrics
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.scores import (
    P_BOUND,
    STORED_DISTANCE,
    counted_runs,
    distances,
    method_table,
    sampling_error,
)
from bones.support.discovery import built_in_class, built_in_options
from bones.support.versions import is_built_in

Arrays = Mapping[str, NDArray[Any]]
ReadArrays = Callable[[str, tuple[str, ...]], Arrays]
"""Returns a run's arrays whose names have one of the prefixes, or none if its file is lost."""
WITHOUT_DATA = "without_data"
"""The array that marks a run which was exported without the arrays of its modality."""
_COMPARED = ("values", "reference", "empty", "orders")


def top_order(arrays: Arrays) -> Arrays:
    """Restricts a run's values, reference and terms to the top order, which the plain metrics score."""
    if "orders" not in arrays:
        return arrays
    is_top, names = arrays["orders"] == arrays["orders"].max(), ("values", "reference", "terms", "orders")
    return {name: array[..., is_top] if name in names else array for name, array in arrays.items()}


def is_superseded(runs: pd.DataFrame, others: pd.DataFrame | None = None) -> pd.Series:
    """Marks each run whose `series` last ran, among `runs` and `others`, in another version of its code.

    Leaderboards, the suite's entries and `resume` all count only the unmarked runs.
    """
    every = runs if others is None or others.empty else pd.concat([runs, others])
    newest = every.sort_values("start_time", kind="stable").groupby("series")["method_version"].last()
    return runs["method_version"] != runs["series"].map(newest)


def rescoring_metric(name: str, version: str | None = None) -> ReferenceMetric | None:
    """Returns the built-in metric of that name and `version`, if it can be computed from stored arrays."""
    metric = built_in_class("metric", name)() if name in built_in_options("metric") else None
    return metric if isinstance(metric, ReferenceMetric) and version in (None, str(metric.version)) else None


class ComparableRuns:
    """One problem's runs, restricted to the latest version of each method.

    Attributes:
        runs: The runs that are not superseded, oldest first.
        superseded: The finished runs whose method has since run in another version.
        measures: The newest description of each metric, in the order of a table's columns.
        notes: Sentences that say what was left out.
    """

    def __init__(self, runs: pd.DataFrame, read: ReadArrays) -> None:
        self.read, runs = read, _with_authors(runs.sort_values("start_time", kind="stable"))
        finished = runs[runs["status"] == "FINISHED"]
        self.superseded = finished[is_superseded(finished)]
        self.runs = runs.drop(self.superseded.index)
        self.measures = _newest_metric_infos(counted_runs(self.runs))

        self.notes = []
        for method, own in self.superseded.groupby("method"):
            kind = "another" if own["imported_from"].notna().any() else "an older"
            self.notes.append(f"{method}: {len(own)} run(s) of {kind} version of its code are left out.")
        for name, own in self.runs[self.runs["status"] == "FINISHED"].groupby("explainer"):
            if own["method_version"].nunique() > 1:
                self.notes.append(f"The rows of {name} are of different versions of its code.")

    def rescore(self, names: Collection[str]) -> pd.DataFrame:
        """Recomputes outdated scores of these metrics, or sets them to NaN, and returns `runs`."""
        for index, run in counted_runs(self.runs).iterrows():
            for name in (name for name in names if name in run and self._is_outdated(run, name)):
                scores = self.scores(run).get(name)
                self.runs.at[index, name] = pd.Series(scores, dtype=float).mean()
                self.runs.loc[index, f"{name}_median"] = pd.Series(scores, dtype=float).dropna().median()
                note = f"{name}: scores by older code or other settings of this metric are left out."
                if scores is None and pd.notna(run[name]) and note not in self.notes:
                    self.notes.append(note)
        return self.runs

    def rescore_all(self) -> pd.DataFrame:
        """Returns `runs` with the mean and the median of every metric in its newest version."""
        self._add_stored_distances()
        return self.rescore(self.measures)

    def scores(self, run: pd.Series) -> dict[str, Floats]:
        """Returns a run's scores [n] under each metric's newest version, or none if its arrays are lost."""
        if not (arrays := self.read(run["run_id"], ("score_", "full", "sizes", *_COMPARED))):
            return {}
        scores = {"efficiency_gap": np.abs(arrays["values"].sum(1) - (arrays["full"] - arrays["empty"]))}
        for name in (name for name in self.measures if f"score_{name}" in arrays):
            if not self._is_outdated(run, name):
                scores[name] = arrays[f"score_{name}"]
            elif metric := rescoring_metric(name, self.measures[name].version):
                if "sizes" in arrays and not isinstance(metric, Distance):  # It would rank the padding.
                    continue
                top = top_order(arrays)
                parts = (torch.tensor(top[part]) for part in ("values", "reference", "empty"))
                scores[name] = metric.compare(*parts).numpy()
        return scores

    def outdated_p_scores(self) -> dict[str, dict[str, float]]:
        """Returns the P-scores to write, by run id, where the stored ones differ. NaN withdraws a score."""
        if sampling_error(self.runs) is not None:
            self._add_stored_distances()
        methods = method_table(self.rescore(distances(self.measures)), self.measures)
        counted, superseded = counted_runs(self.runs).set_index("run_id"), self.superseded.set_index("run_id")
        current = {f"p_{name}": methods[f"p_{name}"] for name in distances(self.measures) if name in methods}
        current[P_BOUND] = methods.get("l1_bound", pd.Series(np.nan, methods.index))
        updates: dict[str, dict[str, float]] = {}
        for name, by_method in current.items():
            scores = counted["method"].map(by_method)
            stored = counted.get(name, pd.Series(np.nan, counted.index))
            changed = scores[(scores.notna() | stored.notna()) & (scores != stored)]
            withdrawn = superseded.get(name, pd.Series()).dropna() * np.nan
            for run_id, score in [*changed.items(), *withdrawn.items()]:
                updates.setdefault(run_id, {})[name] = score
        return updates

    def _add_stored_distances(self) -> None:
        """Computes the L1 error of the runs that did not choose that metric, since bounds depend on it."""
        for index, run in counted_runs(self.runs).iterrows():
            is_unknown = pd.isna(run.get("l1")) and run.get("reference_kind") != "none"
            arrays = top_order(self.read(run["run_id"], _COMPARED)) if is_unknown else {}
            if "reference" in arrays:
                parts = (torch.tensor(arrays[part]) for part in ("reference", "empty"))
                rounding = describe_metrics({"l1": built_in_class("metric", "l1")()}, *parts)["l1"].tolerance
                error = np.abs(arrays["values"] - arrays["reference"]).sum(1).mean()
                self.runs.loc[index, STORED_DISTANCE] = error, rounding

    def _is_outdated(self, run: pd.Series, name: str) -> bool:
        stored = run["measures"].get(name)
        return stored is not None and stored["version"] != self.measures[name].version


def _with_authors(runs: pd.DataFrame) -> pd.DataFrame:
    """Appends the store to a method's name if several stores use that name for different code."""
    stores, runs = runs["imported_from"], runs.copy()
    if stores.nunique() < 2:
        return runs
    for series, own in runs[runs["status"] == "FINISHED"].groupby("series"):
        newest = own["method_version"].groupby(stores.fillna("")).last()
        if newest.drop("", errors="ignore").nunique() < 2:
            continue
        for _, alike in newest[newest != newest.get("")].groupby(newest):
            chosen = (runs["series"] == series) & stores.isin(alike.index)
            name = f"{series} (imported from {alike.index[0]})"
            runs.loc[chosen, "method"] = name + runs.loc[chosen, "method"].str.removeprefix(series)
            runs.loc[chosen, "series"] = name
    return runs


def _newest_metric_infos(counted: pd.DataFrame) -> dict[str, MetricInfo]:
    """Describes each metric as its newest run does, but in the current version if that can be computed."""
    stored = list(counted["measures"])
    infos = {name: MetricInfo(**fields) for name, fields in ChainMap(*reversed(stored)).items()}
    for name, info in infos.items():
        if info.is_built_in and is_built_in(info.version) and (metric := rescoring_metric(name)):
            infos[name] = replace(info, version=str(max(metric.version, int(info.version))))
        elif info.precedence == FIRST and name not in stored[-1]:
            infos[name] = replace(info, precedence=LAST)
    return dict(sorted(infos.items(), key=lambda item: item[1].column_order))
