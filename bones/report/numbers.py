"""How each measure is named, printed and ranked."""

from collections.abc import Callable
from dataclasses import dataclass


def significant(value: float) -> str:
    """Three digits, or two with an exponent where that is shorter."""
    if value == 0 or 100 <= abs(value) < 1e7:
        return f"{value:.0f}"
    return f"{value:#.3g}".rstrip(".") if 0.001 <= abs(value) < 100 else f"{value:.1e}"


def count(value: float) -> str:
    for suffix, size in (("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= size:
            return f"{value / size:.3g}{suffix}" if value < 999.5 * size else f"{value / size:.0f}{suffix}"
    return f"{value:.3g}" if value < 999.5 else "1k"


@dataclass(frozen=True)
class Measure:
    heading: str
    show: Callable[[float], str] = significant
    higher_is_better: bool = False


MEASURES = {
    "l1": Measure("l1"),
    "l2": Measure("l2"),
    "kendall": Measure("kendall", "{:.3f}".format, higher_is_better=True),
    "inclusion_auc": Measure("inclusion AUC", "{:.3f}".format, higher_is_better=True),
    "exclusion_auc": Measure("exclusion AUC", "{:.3f}".format),
    "efficiency_gap": Measure("efficiency gap", lambda gap: significant(gap if gap > 1e-12 else 0)),
    "p_l1": Measure("p_l1", "{:.2f}".format, higher_is_better=True),
    "p_l2": Measure("p_l2", "{:.2f}".format, higher_is_better=True),
    "train_seconds": Measure("train s"),
    "inference_seconds": Measure("ms each", lambda seconds: significant(1000 * seconds)),
    "train_model_rows": Measure("train rows", count),
    "inference_model_rows": Measure("rows each", count),
}
RANKED_BY = ("l1", "l2", "exclusion_auc", "inclusion_auc", "kendall")
"""A leaderboard is ranked by the first of these that it has."""
TIMES = ("train_seconds", "inference_seconds")
ROWS = ("train_model_rows", "inference_model_rows")
ROUNDING = 1e-6
"""An L1 error below this is float32's, not the method's."""


def measure(name: str) -> Measure:
    return MEASURES.get(name, Measure(name))
