"""Lists each row's strongest players, and judges whether their order is clear."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.library.plots.captions import ERRORS_IN_95_PERCENT, cells_of, members_of
from bones.library.plots.protocols import ExplanationLike
from bones.report.statistics.bootstrap import Floats

_ORDERS = ("tied", "within errors", "unknown", "clear")
_ROUNDING_SHARE = 1e-6  # Of a row's largest value. Most models compute in float32.


def reasons_table(explanation: ExplanationLike, k: int, fixed_background: bool) -> pd.DataFrame:
    """Returns the table that `Explanation.reasons` describes."""
    values = explanation.values.to_numpy(float)
    k, players = min(k, values.shape[1]), np.argsort(-np.abs(values), axis=1, kind="stable")

    def ranked(table: pd.DataFrame | None) -> Floats:
        if table is None:
            return np.broadcast_to(np.nan, values.shape)
        return np.take_along_axis(table.to_numpy(float), players, axis=1)

    signed, sampling = ranked(explanation.values), ranked(explanation.standard_errors)
    shared = ranked(None if fixed_background else explanation.background_errors)
    sources = np.nan_to_num([sampling, shared, ranked(explanation.distribution_errors)])
    margins = ERRORS_IN_95_PERCENT * np.hypot.reduce(sources)
    sizes, is_unknown = np.abs(signed), np.isnan(sampling)
    marks = [
        _overlaps(sizes[:, : k + 1], _ROUNDING_SHARE / 2 * sizes[:, :1])[:, :k],
        _overlaps(sizes, margins)[:, :k],
        is_unknown.any(1, keepdims=True),
    ]
    rows, listed = np.arange(len(values)).repeat(k), players[:, :k].ravel()
    names = np.array(explanation.classes, object)
    columns = {
        "row": rows,
        "target": (names[explanation.target] if len(names) else explanation.target)[rows],
        "rank": np.tile(np.arange(1, k + 1), len(values)),
        "column": explanation.values.columns[listed],
        "cell": pd.Series(_cells(explanation, rows, listed), dtype=object),
        "value": signed[:, :k].ravel(),
        "margin": np.where(is_unknown, np.nan, margins)[:, :k].ravel(),
        "order": pd.Categorical.from_codes(np.select(marks, range(3), 3).ravel(), _ORDERS),
    }
    return pd.DataFrame(columns).set_axis(explanation.values.index[rows])


def _overlaps(sizes: Floats, margins: Floats) -> NDArray[np.bool_]:
    """Marks the descending `sizes` [n, d] whose interval meets that of any other in their row.

    The values of a row have a fixed sum, so their errors are correlated. Adding two margins bounds the error
    of a difference whatever the correlation is.
    """
    low, high, found = sizes - margins, sizes + margins, np.zeros(sizes.shape, bool)
    found[:, 1:] = high[:, 1:] >= np.minimum.accumulate(low, axis=1)[:, :-1]
    found[:, :-1] |= low[:, :-1] <= np.maximum.accumulate(high[:, ::-1], axis=1)[:, -2::-1]
    return found


def _cells(explanation: ExplanationLike, rows: NDArray[np.intp], players: NDArray[np.intp]) -> NDArray[Any]:
    """Returns the cell [m] of each pair of a row [m] and a player [m], or None where there is none."""
    found = np.full(len(rows), None, object)
    for player, lines in pd.Series(players).groupby(players).indices.items():
        if (cells := cells_of(explanation, player)) is not None:
            found[lines] = cells.iloc[rows[lines]].astype(object)
        elif (members := members_of(explanation, player)) is not None:
            found[lines] = members.iloc[rows[lines]].to_dict("records")
    return found
