"""Converts an explanation to a `shap.Explanation`, for shap's plots."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bones.library.interactions import shap_matrix
from bones.library.plots.captions import cell_text, cells_of, mixed_targets, unattributed
from bones.library.plots.cells import is_continuous, is_ordered, plain
from bones.library.plots.protocols import ExplanationLike
from bones.report.statistics.bootstrap import Floats
from bones.support.errors import BonesError


def shap_explanation(explanation: ExplanationLike, may_mix_targets: bool) -> Any:
    """Copies every array, since shap's plots modify their inputs."""
    try:
        import shap
    except ImportError as error:
        raise BonesError("to_shap() needs the package shap: pip install shap") from error
    if (notes := mixed_targets(explanation)) and not may_mix_targets:
        raise BonesError(
            f"{notes[0]} For shap's plots of one row at a time, use to_shap(mixed_targets=True)."
        )
    has_pairs, errors = explanation.order > 1, explanation.standard_errors
    values = shap_matrix(explanation) if has_pairs else explanation.values.to_numpy(float, copy=True)
    spread = None if errors is None or has_pairs else errors.to_numpy(float, copy=True)
    rows, names = (
        len(values),
        [_feature_name(str(name)) for name in explanation.values.columns[: values.shape[1]]],
    )
    columns = [cells_of(explanation, player) for player in range(len(names))]
    has_cells = any(cells is not None for cells in columns)
    # shap computes the output as the base value plus the values, so any remainder needs a column.
    if not has_pairs and (gaps := unattributed(explanation)).any():
        values, names = np.column_stack([values, gaps]), [*names, "not attributed"]
        spread = None if spread is None else np.column_stack([spread, np.zeros(rows)])
        columns.append(pd.Series(np.full(rows, np.nan)))
    data, shown = zip(*(_exported(cells, rows) for cells in columns), strict=True)
    words = [[*explanation.pieces, *[""] * (len(names) - len(explanation.pieces))]]  # For shap's text plot.
    return shap.Explanation(
        values,
        base_values=explanation.empty.copy(),
        data=np.array(words, object) if explanation.pieces else np.column_stack(data) if has_cells else None,
        display_data=np.column_stack(shown) if has_cells else None,
        feature_names=names,
        error_std=spread,
    )


class _Number(float):
    """A number with its own text, so that shap's waterfall prints a date as one, and 0.0001 not as 0.

    It cannot be a string, since shap's scatter plot would then put a tick at every row.
    """

    __slots__ = ("text",)
    text: str

    def __str__(self) -> str:
        return self.text


def _exported(cells: pd.Series | None, rows: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Returns a player's `data` [n], by which shap places and colours dots, and its `display_data` [n]."""
    if cells is None:
        return np.full(rows, np.nan), np.full(rows, "group", object)
    codes, distinct = pd.factorize(cells := plain(cells), use_na_sentinel=False)
    texts = [cell_text(cell) for cell in distinct.astype(object)]
    if (numbers := _numbers(pd.Series(distinct))) is not None:
        shown = np.array([_Number(each) for each in numbers], object)
        for number, text in zip(shown, texts, strict=True):
            number.text = text
        return numbers[codes], shown[codes]
    # shap's bar plot strips a text's last zeros, and matplotlib reads "$5 to $9" as a formula.
    shown = np.array([text.replace("$", r"\$") + " " * text.endswith("0") for text in texts], object)
    # shap places text in alphabetical order and leaves it grey, but reads text such as "02134" as numbers.
    if is_ordered(cells) or all(map(_is_number, texts)):
        ranks = cells.fillna(False) if cells.dtype.kind == "b" else pd.factorize(cells, sort=True)[0]
        return np.where(cells.isna(), np.nan, np.asarray(ranks, float)), shown[codes]
    return np.array(texts, object)[codes], shown[codes]


def _numbers(cells: pd.Series) -> Floats | None:
    """Returns numbers as they are, dates as years and durations as days, or None for categories."""
    if not is_continuous(cells):
        return None
    if cells.dtype.kind == "M":
        cells = cells.dt.tz_localize(None)
        day = cells.dt.day_of_year - 1 + (cells - cells.dt.normalize()) / pd.Timedelta(days=1)
        cells = cells.dt.year + day / (365 + cells.dt.is_leap_year)
    elif cells.dtype.kind == "m":
        cells = cells / pd.Timedelta(days=1)
    return np.asarray(cells.to_numpy(float, na_value=np.nan))


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def _feature_name(name: str) -> str:
    """Escapes dollar signs: matplotlib parses the text between two as a formula, and usually fails."""
    return name.replace("$", r"\$") if name.count("$") > 1 else name
