"""Computes the players' mean absolute attributions, with 95% intervals."""

import math

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.library.plots.captions import ERRORS_IN_95_PERCENT
from bones.library.plots.protocols import ExplanationLike
from bones.report.statistics.bootstrap import Floats
from bones.report.statistics.significance import interval

Columns = slice | NDArray[np.intp]

_EVERY_COLUMN = slice(None)
_MEAN_ABSOLUTE_NORMAL = math.sqrt(2 / math.pi)


def importance_table(
    explanation: ExplanationLike, fixed_rows: bool, fixed_background: bool, chosen: Columns = _EVERY_COLUMN
) -> pd.DataFrame:
    """Returns the table that `Explanation.importance` describes, of the `chosen` columns."""
    sizes = np.abs(explanation.values.to_numpy(float)[:, chosen])
    means, (rows, players) = sizes.mean(0), sizes.shape
    sampling = _errors(explanation.standard_errors, chosen, players)
    # The true and the estimated mean differ by at most the mean absolute error. Noise around a value of zero
    # reaches that bound, and so does a network that shrinks every value. More rows do not reduce it.
    bias = _MEAN_ABSOLUTE_NORMAL * sampling.mean(0)
    if fixed_rows:
        scatter = np.sqrt((1 - _MEAN_ABSOLUTE_NORMAL**2) * np.square(sampling).sum(0)) / rows
        bias, from_rows = bias + ERRORS_IN_95_PERCENT * scatter, np.zeros((2, players))
    else:  # The spread of the rows includes the scatter of their errors.
        from_rows = np.abs(np.transpose([_interval_of_mean(each) for each in sizes.T]) - means)
    # All rows share the background, so its errors may all push the mean in the same direction.
    shared = ERRORS_IN_95_PERCENT * _errors(explanation.background_errors, chosen, players).mean(0)
    shared = np.zeros(players) if fixed_background else shared
    of_fit = ERRORS_IN_95_PERCENT * _errors(explanation.distribution_errors, chosen, players).mean(0)
    below, above = np.hypot(from_rows, np.hypot(*np.nan_to_num([shared, of_fit]))) + np.nan_to_num(bias)
    columns = {
        "importance": means,
        "low": (means - below).clip(0),
        "high": means + above,
        "rows_margin": from_rows[1],
        "explainer_margin": bias,
        "background_margin": shared,
    } | ({"distribution_margin": of_fit} if explanation.distribution else {})
    table = pd.DataFrame(columns, explanation.values.columns[chosen])
    table.loc[np.isnan(bias) & (above == 0), ["low", "high"]] = np.nan  # Unknown errors must not look exact.
    return table.sort_values("importance", ascending=False, kind="stable")


def _errors(table: pd.DataFrame | None, chosen: Columns, players: int) -> Floats:
    """Returns the standard errors [n, d], or one row of NaN if they are unknown."""
    return np.full((1, players), np.nan) if table is None else np.asarray(table.to_numpy(float)[:, chosen])


def _interval_of_mean(sizes: Floats) -> tuple[float, float]:
    """Absolute values [n] are skewed as errors are, so they get the same interval on the log scale."""
    return interval(sizes[None], are_errors=True) if len(sizes) > 1 else (math.nan, math.nan)
