"""From runs to methods, and from distances to P."""

import pandas as pd

DISTANCES = ("l1", "l2")


def counted_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """The finished runs that were not skipped, oldest first."""
    return runs[(runs["status"] == "FINISHED") & runs["skipped"].isna()].sort_values(
        "start_time", kind="stable"
    )


def newest_runs(counted: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Per method and seed, the newest of the counted runs that measured it."""
    measured = counted.assign(**{metric: counted.get(metric)}).dropna(subset=metric)
    return measured.sort_values("start_time", kind="stable").drop_duplicates(["method", "seed"], keep="last")


def method_table(runs: pd.DataFrame) -> pd.DataFrame:
    """One problem's runs -> one row per method, with `p_l1` and `p_l2` worked out afresh.

    Each metric is the mean over the method's seeds, from the newest run per seed that measured it.
    """
    counted = counted_runs(runs).drop(columns=[f"p_{name}" for name in DISTANCES], errors="ignore")
    by_method = counted.groupby(["method", "seed"]).last().groupby("method")
    methods = by_method.mean(numeric_only=True).join(by_method[["family", "estimand"]].last())
    methods["seeds"] = by_method.size()
    for name in DISTANCES:
        if name in methods:
            methods[f"p_{name}"] = p_scores(methods.loc[methods["family"] != "control", name].dropna())
    return methods


def p_scores(distances: pd.Series) -> pd.Series:
    """1 for the closest method, 0 for the farthest and linear between; all 1 when they are equal."""
    spread = distances.max() - distances.min()
    return 1 - (distances - distances.min()) / (spread or 1)


def p_draws(distances: pd.DataFrame) -> pd.DataFrame:
    """The same within each resample: [R, methods]. Unknown for all if it is for one."""
    least, most = distances.min(axis=1, skipna=False), distances.max(axis=1, skipna=False)
    return 1 - distances.sub(least, axis=0).div((most - least).replace(0, 1), axis=0)


def stale_scores(runs: pd.DataFrame) -> dict[str, dict[str, float]]:
    """By run id, the P-scores that one problem's runs lack or hold an outdated value of."""
    methods = method_table(runs)
    updates: dict[str, dict[str, float]] = {}
    counted = counted_runs(runs)
    for name in (f"p_{distance}" for distance in DISTANCES if distance in methods):
        current = counted["method"].map(methods[name])
        outdated = current.notna() & (current != counted.get(name))
        for run_id, score in zip(counted["run_id"][outdated], current[outdated], strict=True):
            updates.setdefault(run_id, {})[name] = score
    return updates
