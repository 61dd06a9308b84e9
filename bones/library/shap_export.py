"""Converts an explanation to a `shap.Explanation`, for shap's plots."""

from typing import Any

import numpy as np
import pandas as pd

from bones.library.plots.captions import cell_text, cells_of, mixed_targets, unattributed
from bones.library.plots.protocols import ExplanationLike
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
    values, errors = explanation.values.to_numpy(float, copy=True), explanation.standard_errors
    spread = None if errors is None else errors.to_numpy(float, copy=True)
    rows, names = len(values), [_feature_name(str(name)) for name in explanation.values.columns]
    columns = [cells_of(explanation, player) for player in range(len(names))]
    has_cells = any(cells is not None for cells in columns)
    # shap computes the output as the base value plus the values, so any remainder needs a column.
    if (gaps := unattributed(explanation)).any():
        values, names = np.column_stack([values, gaps]), [*names, "not attributed"]
        spread = None if spread is None else np.column_stack([spread, np.zeros(rows)])
        columns.append(pd.Series(np.full(rows, np.nan)))
    return shap.Explanation(
        values,
        base_values=explanation.empty.copy(),
        data=np.column_stack([_data(cells, rows) for cells in columns]) if has_cells else None,
        display_data=np.column_stack([_texts(cells, rows) for cells in columns]) if has_cells else None,
        feature_names=names,
        error_std=spread,
    )


def _data(cells: pd.Series | None, rows: int) -> np.ndarray:
    """Returns the feature values as floats, by which shap colours its dots, if that loses nothing."""
    if cells is None:
        return np.full(rows, np.nan)
    kind = cells.dtype.kind
    if kind in "bf" or (kind in "iu" and (cells.dropna().astype(float).abs() < 2**53).all()):
        return np.asarray(cells.to_numpy(float, na_value=np.nan))
    return np.asarray(cells.astype(object).where(cells.notna(), np.nan))


def _texts(cells: pd.Series | None, rows: int) -> np.ndarray:
    """Formats feature values: shap prints ids as floats and "$5 to $9" as a formula, and fails on dates."""
    texts = ["group"] * rows if cells is None else map(cell_text, cells.astype(object))
    return np.array([text.replace("$", r"\$") for text in texts], object)


def _feature_name(name: str) -> str:
    """Escapes dollar signs: matplotlib parses the text between two as a formula, and usually fails."""
    return name.replace("$", r"\$") if name.count("$") > 1 else name
