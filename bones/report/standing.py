"""How the methods stand on one problem: means, intervals, ranks and ties."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.report.bootstrap import Floats, intervals, resampled_counts, resampled_means, told_apart
from bones.report.numbers import MEASURES, RANKED_BY, ROUNDING, ROWS, TIMES, measure
from bones.report.scores import DISTANCES, counted_runs, method_table, newest_runs, p_draws

Arrays = Mapping[str, NDArray[Any]]
ReadArrays = Callable[[str, tuple[str, ...]], Arrays]
"""(a run's id, prefixes) -> its stored arrays whose names start so; none if its file is lost."""


@dataclass(frozen=True)
class Standing:
    """`methods` has one row each, the best first, with every measure but times and `_low` and `_high` ends.

    It also has `rank`, `tied_with` (ranks), `series` (the method less its budget), `budget` and `run_id`
    (its first seed's). `times` holds one such table per set-up, the fullest first. `draws` holds each of
    the `scores` as resampled means [R, methods].
    """

    runs: pd.DataFrame
    methods: pd.DataFrame
    scores: list[str]
    ranked_by: str | None
    draws: dict[str, pd.DataFrame]
    times: dict[str, pd.DataFrame]
    lost: list[str]

    def fact(self, column: str) -> Any:
        """What all of the problem's runs have in common, from the newest that recorded it."""
        known = self.runs.sort_values("start_time").get(column, pd.Series()).dropna()
        return known.iloc[-1] if len(known) else None

    def timed(self, setup: str) -> pd.DataFrame:
        """The methods that were timed on that set-up, with those times."""
        return self.methods.join(self.times[setup], how="inner")

    def one_per_series(self) -> pd.DataFrame:
        """Each series at the budget that most of them share, or else at its nearest to that."""
        budgets = self.methods["budget"].dropna()
        if budgets.empty:
            return self.methods
        commonest = budgets.mode()
        distance = np.log(self.methods["budget"] / commonest.iloc[len(commonest) // 2]).abs().fillna(0)
        return self.methods[self.methods.index.isin(distance.groupby(self.methods["series"]).idxmin())]


def standing_of(runs: pd.DataFrame, read: ReadArrays) -> Standing:
    counted = counted_runs(runs)
    methods = method_table(runs).drop(columns=list(TIMES), errors="ignore")
    if methods.empty:
        return Standing(runs, methods.assign(series="", budget=np.nan), [], None, {}, {}, [])
    per_instance = {run_id: _per_instance(read, run_id) for run_id in counted["run_id"]}
    stored = {name for scores in per_instance.values() for name in scores}
    known = [name for name in MEASURES if name not in (*TIMES, *ROWS) and not name.startswith("p_")]
    names = [name for name in [*known, *sorted(stored - set(known))] if _has(methods, name)]

    draws = _score_draws(counted, names, per_instance, methods.index)
    for name in (name for name in DISTANCES if name in names):
        competitors = methods.index[methods[f"p_{name}"].notna()]
        draws[f"p_{name}"] = p_draws(draws[name][competitors]).reindex(columns=methods.index)
        names += [f"p_{name}"] * (len(competitors) > 0)
    ends = [intervals(each, name) for name, each in draws.items()]
    methods = pd.concat([methods, *ends, _over_seeds(counted, ROWS).filter(regex="_(low|high)$")], axis=1)

    parts = methods.index.to_series().str.extract(r"(?s)^(.*?)(?: budget=(\d+))?$")
    first_seeds = counted.assign(order=pd.to_numeric(counted["seed"])).sort_values(
        ["order", "start_time"], ascending=[True, False]
    )
    methods = methods.assign(
        series=parts[0],
        budget=pd.to_numeric(parts[1]),
        run_id=first_seeds.groupby("method")["run_id"].first(),
    )
    ranked_by = next((name for name in RANKED_BY if name in names), None)
    if ranked_by:
        methods = _ranked(methods, ranked_by, draws[ranked_by])
    times = {setup: _over_seeds(each, TIMES) for setup, each in counted[::-1].groupby("timed_on", sort=False)}
    times = dict(sorted(times.items(), key=lambda item: -len(item[1])))
    newest = counted.drop_duplicates(["method", "seed"], keep="last")
    lost = {run.method for run in newest.itertuples() if not per_instance[run.run_id]}
    return Standing(runs, methods, names, ranked_by, draws, times, sorted(lost))


def _has(table: pd.DataFrame, name: str) -> bool:
    return name in table and bool(table[name].notna().any())


def _per_instance(read: ReadArrays, run_id: str) -> dict[str, Floats]:
    arrays = read(run_id, ("score_", "values", "full", "empty"))
    scores = {name.removeprefix("score_"): each for name, each in arrays.items() if name.startswith("score_")}
    if arrays:
        scores["efficiency_gap"] = np.abs(arrays["values"].sum(1) - (arrays["full"] - arrays["empty"]))
    return scores


def _score_draws(
    counted: pd.DataFrame,
    names: list[str],
    per_instance: Mapping[str, Mapping[str, Floats]],
    methods: pd.Index,
) -> dict[str, pd.DataFrame]:
    size = max((len(each) for scores in per_instance.values() for each in scores.values()), default=1)
    instances, draws = resampled_counts(size, counted["problem_id"].iloc[0]), {}
    for name in names:
        columns = {
            method: resampled_means(np.stack([per_instance[each][name] for each in ids]), instances, method)
            for method, ids in newest_runs(counted, name).groupby("method")["run_id"]
            if size > 1 and all(name in per_instance[each] for each in ids)
        }
        draws[name] = pd.DataFrame(columns, index=range(len(instances)), columns=methods, dtype=float)
    return draws


def _over_seeds(runs: pd.DataFrame, names: tuple[str, ...]) -> pd.DataFrame:
    """For what a run measures once: the mean, and an interval where there are several seeds."""
    tables = []
    for name in names:
        by_method = newest_runs(runs, name).groupby("method")[name]
        draws = {
            method: resampled_counts(len(values), method) @ values.to_numpy(float) / len(values)
            for method, values in by_method
            if len(values) > 1
        }
        means = by_method.mean()
        tables += [means, intervals(pd.DataFrame(draws, columns=means.index, dtype=float), name)]
    return pd.concat(tables, axis=1)


def _ranked(methods: pd.DataFrame, name: str, draws: pd.DataFrame) -> pd.DataFrame:
    methods = methods.sort_values(name, ascending=not measure(name).higher_is_better, kind="stable")
    ranked = methods[methods[name].notna()]
    tied = ~told_apart(draws[ranked.index].to_numpy())
    if _has(ranked, "l1"):
        own_error = ranked["reference_l1"].max() if _has(ranked, "reference_l1") else 0
        unresolved = (ranked["l1"] <= max(own_error, ROUNDING)).to_numpy()
        tied |= unresolved[:, None] & unresolved
    np.fill_diagonal(tied, False)
    return methods.assign(
        rank=pd.Series(range(1, len(ranked) + 1), ranked.index, dtype="Int64"),
        tied_with=pd.Series([_as_ranges(np.flatnonzero(row) + 1) for row in tied], ranked.index),
    )


def _as_ranges(ranks: NDArray[np.int64]) -> str:
    runs = np.split(ranks, np.flatnonzero(np.diff(ranks) > 1) + 1)
    return ", ".join(f"#{run[0]}-{run[-1]}" if len(run) > 1 else f"#{run[0]}" for run in runs if len(run))
