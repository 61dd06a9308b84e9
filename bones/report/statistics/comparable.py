"""Keeps results of different code apart: of a method's versions, and of a metric's."""

from collections import ChainMap
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from bones.metrics.base import ReferenceMetric
from bones.report.measures import FIRST, LAST, Measure, measures_of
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
from bones.support.versions import FIRST_VERSION, is_of_user_source

Arrays = Mapping[str, NDArray[Any]]
ReadArrays = Callable[[str, tuple[str, ...]], Arrays]
"""(a run's id, prefixes) -> its stored arrays whose names start so; none if its file is lost."""
WITHOUT_DATA = "without_data"
"""The array that marks a run which was exported without the arrays of its modality."""


class ComparableRuns:
    """One problem's `runs`, without the `superseded` ones, whose method has since run in another version.

    `measures` describes each metric as the newest run that has it does, in the order of a table's columns.
    `notes` say what was left out or assumed.
    """

    def __init__(self, runs: pd.DataFrame, read: ReadArrays) -> None:
        self.read, runs = read, _with_authors(runs.sort_values("start_time", kind="stable"))
        finished = runs[runs["status"] == "FINISHED"]
        series, recorded, versions = finished["series"], finished["method_version"], _versions(finished)
        is_old = versions != versions.groupby(series).transform("last")
        self.superseded = finished[is_old]
        self.runs = runs.drop(self.superseded.index).assign(method_version=versions)
        self.measures = _newest_measures(counted_runs(self.runs), read)

        self.notes = []
        for method, own in self.superseded.groupby("method"):
            kind = "another" if _stores(own).notna().any() else "an older"
            self.notes.append(f"{method}: {len(own)} run(s) of {kind} version of its code are left out.")
        has_own_files = series.isin(series[finished["source_saved"].notna()])
        for name in series[recorded.isna() & is_old & has_own_files].unique():
            self.notes.append(f"{name}: resume=true skips runs that record no version. Run those without it.")
        for name in series[recorded.isna() & (versions != FIRST_VERSION) & ~is_old].unique():
            self.notes.append(f"{name}: runs that record no version of its code are counted with the others.")
        for name, own in self.runs.groupby("explainer"):
            if own["method_version"].nunique() > 1:
                self.notes.append(f"The rows of {name} are of different versions of its code.")

    def rescore(self, names: Collection[str]) -> pd.DataFrame:
        """Brings these metrics' means to their newest version, or else to NaN, and returns `runs`."""
        for at, run in counted_runs(self.runs).iterrows():
            for name in (name for name in names if name in run and self._is_outdated(run, name)):
                scores = self.scores(run).get(name)
                self.runs.at[at, name] = pd.Series(scores, dtype=float).mean()
                self.runs.loc[at, f"{name}_median"] = pd.Series(scores, dtype=float).dropna().median()
                note = f"{name}: scores by older code or other settings of this metric are left out."
                if scores is None and pd.notna(run[name]) and note not in self.notes:
                    self.notes.append(note)
        return self.runs

    def with_medians(self) -> pd.DataFrame:
        """Rescores every metric, computes the medians that older runs lack, and returns `runs`."""
        self._add_stored_distances()
        for at, run in counted_runs(self.rescore(self.measures)).iterrows():
            scored = (name for name in self.measures if pd.notna(run.get(name)))
            if lacking := [name for name in scored if pd.isna(run.get(f"{name}_median"))]:
                scores = self.scores(run)
                for name in (name for name in lacking if name in scores):
                    self.runs.loc[at, f"{name}_median"] = np.nanmedian(scores[name])
        return self.runs

    def scores(self, run: pd.Series) -> dict[str, Floats]:
        """A run's scores per instance [n], by each metric's newest version. Empty if its arrays are lost."""
        if not (arrays := self.read(run["run_id"], ("score_", "values", "reference", "full", "empty"))):
            return {}
        scores = {"efficiency_gap": np.abs(arrays["values"].sum(1) - (arrays["full"] - arrays["empty"]))}
        for name in (name for name in self.measures if f"score_{name}" in arrays):
            if not self._is_outdated(run, name):
                scores[name] = arrays[f"score_{name}"]
            elif isinstance(metric := _built_in(name), ReferenceMetric):
                if str(metric.version) != self.measures[name].version:  # It has settings, or is the user's.
                    continue
                parts = (torch.tensor(arrays[part]) for part in ("values", "reference", "empty"))
                scores[name] = metric.compare(*parts).numpy()
        return scores

    def outdated_p_scores(self) -> dict[str, dict[str, float]]:
        """By run id, the P-scores that the stored runs lack or should no longer hold. NaN withdraws one."""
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
        for at, run in counted_runs(self.runs).iterrows():
            is_unknown = pd.isna(run.get("l1")) and run.get("reference_kind") != "none"
            arrays = self.read(run["run_id"], ("values", "reference", "empty")) if is_unknown else {}
            if "reference" in arrays:
                parts = (torch.tensor(arrays[part]) for part in ("reference", "empty"))
                rounding = measures_of({"l1": _built_in("l1")}, *parts)["l1"].tolerance
                error = np.abs(arrays["values"] - arrays["reference"]).sum(1).mean()
                self.runs.loc[at, STORED_DISTANCE] = error, rounding

    def _is_outdated(self, run: pd.Series, name: str) -> bool:
        stored = run["measures"].get(name)
        return stored is not None and stored.get("version", FIRST_VERSION) != self.measures[name].version


def _stores(runs: pd.DataFrame) -> pd.Series:
    """The store that made each run, which is missing for this store's own."""
    return runs.get("imported_from", pd.Series(None, runs.index, object))


def _with_authors(runs: pd.DataFrame) -> pd.DataFrame:
    """Where imports from several stores give one name to different code, each name gets its store's."""
    stores, runs = _stores(runs), runs.copy()
    if stores.nunique() < 2:
        return runs
    for series, own in runs[runs["status"] == "FINISHED"].groupby("series"):
        newest = own["method_version"].fillna(FIRST_VERSION).groupby(stores.fillna("")).last()
        if newest.drop("", errors="ignore").nunique() < 2:
            continue
        for _, alike in newest[newest != newest.get("")].groupby(newest):
            chosen = (runs["series"] == series) & stores.isin(alike.index)
            name = f"{series} (imported from {alike.index[0]})"
            runs.loc[chosen, "method"] = name + runs.loc[chosen, "method"].str.removeprefix(series)
            runs.loc[chosen, "series"] = name
    return runs


def _versions(finished: pd.DataFrame) -> pd.Series:
    """The version of each run's explainer, for runs in the order in which they started.

    A run that records none is of version 1 if the explainer is built in. Otherwise it has the version that
    was recorded next, unless the user's files were saved between the two runs.
    """
    by_series = finished.groupby("series")
    recorded_next = by_series["method_version"].transform("first").fillna(FIRST_VERSION).astype(str)
    was_edited = by_series["source_saved"].transform("first").astype(float) > finished["start_time"]
    assumed = recorded_next.mask(
        ~recorded_next.map(is_of_user_source).astype(bool) | was_edited, FIRST_VERSION
    )
    return finished["method_version"].fillna(assumed).astype(object)


def _newest_measures(counted: pd.DataFrame, read: ReadArrays) -> dict[str, Measure]:
    stored = list(counted["measures"])
    newest = {name: fields for each in stored for name, fields in each.items() if fields}
    measures = {name: Measure(**newest.get(name, {"heading": name})) for name in ChainMap(*stored)}
    if undescribed := {name: metric for name in measures.keys() - newest if (metric := _built_in(name))}:
        found = (read(run_id, ("reference", "empty")) for run_id in counted["run_id"])
        arrays = next((each for each in found if "reference" in each), {})
        measures |= measures_of(undescribed, **{name: torch.tensor(array) for name, array in arrays.items()})
    for name in (name for name in measures if measures[name].precedence == FIRST and name not in stored[-1]):
        measures[name] = replace(measures[name], precedence=LAST)
    return dict(sorted(measures.items(), key=lambda item: item[1].column_order))


def _built_in(name: str) -> Any:
    return built_in_class("metric", name)() if name in built_in_options("metric") else None
