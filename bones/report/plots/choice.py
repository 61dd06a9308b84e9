"""Which figures a problem, a set of problems or a single run has the results for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pandas as pd

from bones.report.plots.accuracy import curves, error_against_rows, quadrant
from bones.report.plots.attributions import bars, run_bars
from bones.report.plots.canvas import Plot, Styles, drawing
from bones.report.plots.heat_maps import heat_maps
from bones.report.plots.times import time_against_features, total_time
from bones.report.sheets import label
from bones.report.standing import Arrays, ReadArrays, Standing

_IMAGES = 4
_SHARED_ARRAYS = ("reference", "players", "classes", "target", "images", "regions")


def run_figure(arrays: Arrays, method: str) -> bytes:
    """A PNG of one run's attributions."""
    with drawing():
        if "images" in arrays:
            return heat_maps({method: arrays["values"]}, arrays, "", 0, _IMAGES).encoded("png", dpi=110)
        return run_bars(arrays, method).encoded("png", dpi=110)


def problem_plots(standing: Standing, read: ReadArrays, styles: Styles, instance: int) -> Iterator[Plot]:
    title, methods, chosen = standing.fact("problem"), standing.methods, standing.one_per_series()
    if "l1" in standing.scores and methods.dropna(subset="l1")["series"].duplicated().any():
        yield error_against_rows(methods, styles, title)
    yield from _attribution_plots(chosen, read, styles, title, instance)
    for number, setup in enumerate(standing.times):
        timed = standing.timed(setup)
        one_each = replace(standing, methods=timed).one_per_series()
        if standing.ranked_by and timed[standing.ranked_by].notna().any():
            yield _numbered(quadrant(timed, standing.ranked_by, styles, title, setup), number)
        yield _numbered(total_time(one_each, int(standing.fact("instances")), styles, title, setup), number)


def _attribution_plots(
    chosen: pd.DataFrame, read: ReadArrays, styles: Styles, title: str, instance: int
) -> Iterator[Plot]:
    stored = {name: read(row["run_id"], ("values", "curve_", "fractions")) for name, row in chosen.iterrows()}
    chosen = chosen.loc[[name for name, arrays in stored.items() if arrays]]
    if chosen.empty:
        return
    shared = read(chosen["run_id"].iloc[0], _SHARED_ARRAYS)
    estimates = {
        label(name, row): (stored[name]["values"], styles[row["series"]]["color"])
        for name, row in chosen.iterrows()
    }
    if "images" in shared:
        yield heat_maps(
            {name: values for name, (values, _) in estimates.items()}, shared, title, instance, _IMAGES
        )
    else:
        yield bars(estimates, shared, title, None)
        yield bars(estimates, shared, title, instance)
    means = {
        area: found
        for area in ("inclusion_auc", "exclusion_auc")
        if (
            found := {
                name: each[key].mean(0) for name, each in stored.items() if (key := f"curve_{area}") in each
            }
        )
    }
    if drawn := [name for name in chosen.index if any(name in found for found in means.values())]:
        yield curves(means, stored[drawn[0]]["fractions"], chosen.loc[drawn], styles, title)


def plots_across(standings: Sequence[Standing], styles: Styles) -> Iterator[Plot]:
    """Times join up only where the set-up, the kind of model and a coalition's cost are the same."""
    alike = defaultdict(list)
    for each in standings:
        removal = each.fact("game.removal")
        game = f"{removal} removal" + (
            f" over {each.fact('game.background')} rows" if removal == "marginal" else ""
        )
        model = " ".join(filter(None, [each.fact("blackbox"), each.fact("precision")]))
        for setup in each.times:
            alike[f"{model}, {game}", setup].append(
                each.timed(setup).assign(players=int(each.fact("players")))
            )
    number = 0
    for (title, setup), tables in alike.items():
        points = pd.concat(tables)
        sizes = points.groupby(level=0)["players"].nunique()
        widest = points.assign(sizes=sizes)[lambda rows: rows["sizes"] > 1].sort_values(["sizes", "budget"])
        if len(widest):
            shown = widest.drop_duplicates("series", keep="last").index
            yield _numbered(
                time_against_features(points.loc[shown.sort_values()], styles, title, setup), number
            )
            number += 1


def _numbered(plot: Plot, number: int) -> Plot:
    return replace(plot, name=f"{plot.name}_{number + 1}") if number else plot
