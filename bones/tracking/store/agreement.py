"""Checks that runs from different stores with the same `problem_id` really have the same problem."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bones.report.statistics.comparable import ReadArrays
from bones.report.statistics.scores import counted_runs

_SHARED_COLUMNS = ("modality", "instances", "players", "reference_kind")
_SHARED_ARRAYS = ("reference", "full", "empty")
# Two machines round a float32 network differently. This tolerance is relative to the largest value.
_ROUNDING = 1e-4


def disagreements(runs: pd.DataFrame, read: ReadArrays) -> Iterator[tuple[str, str]]:
    """Yields the id of each run that contradicts the runs before it, and the name of what differs."""
    known: dict[str, Any] = {}
    for _, run in runs.iterrows():
        own = {name: run[name] for name in (*_SHARED_COLUMNS, "reference_l1") if pd.notna(run.get(name))}
        if arrays := read(run["run_id"], (*_SHARED_ARRAYS, "fractions")):
            own |= {"reference": np.empty(0), **arrays}
        if different := [name for name in own if name in known and not _agree(name, known, own[name])]:
            yield run["run_id"], different[0]
        else:
            known = own | known


def contradicted_imports(runs: pd.DataFrame, imports: Mapping[str, str], read: ReadArrays) -> pd.DataFrame:
    """Returns the imported runs that contradict newer runs of their problem.

    `imports` maps each imported run's id to its import. An import has checked its runs against each other, so
    only a sample of them is compared.
    """
    runs = runs.assign(origin=runs["run_id"].map(imports).fillna(""))
    contradicted = pd.Series(False, runs.index)
    for _, own in runs.groupby("problem_id"):
        if own["origin"].nunique() > 1:
            newest_first = own.sort_values("start_time", ascending=False)
            with_results = counted_runs(own)[::-1].groupby("origin", sort=False)
            chosen = [_first_with_arrays(each, read) for _, each in with_results]
            sample = newest_first[
                newest_first.index.isin(chosen) | ~newest_first.duplicated(["origin", *_SHARED_COLUMNS])
            ]
            at_fault = {imports.get(run_id) for run_id, _ in disagreements(sample, read)}
            contradicted[own.index] = own["origin"].isin(at_fault - {None})
    return runs[contradicted]


def _first_with_arrays(runs: pd.DataFrame, read: ReadArrays) -> object:
    return next((index for index, run_id in runs["run_id"].items() if read(run_id, ("full",))), runs.index[0])


def _agree(name: str, known: Mapping[str, Any], other: Any) -> bool:
    if name in _SHARED_COLUMNS:
        return bool(known[name] == other)
    scale = max((np.abs(known[each]).max(initial=0) for each in _SHARED_ARRAYS if each in known), default=1)
    is_same_shape = np.shape(known[name]) == np.shape(other)
    return is_same_shape and np.allclose(known[name], other, rtol=_ROUNDING, atol=_ROUNDING * scale)
