"""How each column of results is headed, printed and ranked. A run stores this for each of its metrics."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from bones.metrics.base import Distance, Metric
from bones.metrics.distances import tie_tolerance
from bones.report.numbers import abbreviated, significant
from bones.support.discovery import built_in_options
from bones.support.errors import as_list
from bones.support.versions import FIRST_VERSION

FIRST, LAST = 0, 100
"""The precedence of a user's metric: before the built-in ones if a run lists it first, else after them."""


@dataclass(frozen=True)
class Measure:
    """What a `Metric` says of itself, as plain values, so that a report needs none of its code.

    A distance has a `power`. Two of its scores are tied if their roots differ by at most `tolerance`.
    """

    heading: str
    best: str | float = "low"
    decimals: int | None = None
    short_heading: str | None = None
    precedence: int = LAST
    needs_reference: bool = True
    version: str = FIRST_VERSION
    power: int | None = None
    tolerance: float = 0
    formatter: Callable[[float], str] = significant

    def show(self, value: float) -> str:
        """The value as a table prints it."""
        return self.formatter(value) if self.decimals is None else f"{value:.{self.decimals}f}"

    def loss(self, scores: Any) -> Any:
        """Scores, turned so that lower is better."""
        if isinstance(self.best, str):
            return scores if self.best == "low" else -scores
        return abs(scores - self.best)

    @property
    def column_order(self) -> tuple[int, ...]:
        """Built-in metrics that need a reference stand before the others, and a user's at either end."""
        return self.precedence >= LAST, self.precedence != FIRST and not self.needs_reference, self.precedence

    @property
    def is_built_in(self) -> bool:
        return FIRST < self.precedence < LAST

    @property
    def is_error(self) -> bool:
        """Whether it grows as the values move away from the reference."""
        return self.needs_reference and self.best == "low"

    @property
    def direction(self) -> str:
        """The word for a better score: higher, lower, or nearer to a number."""
        return f"{self.best}er" if isinstance(self.best, str) else f"nearer to {self.best:g}"


STORED_FIELDS = [field.name for field in fields(Measure) if field.name != "formatter"]
TIMES = ("train_seconds", "inference_seconds")
ROWS = ("train_model_rows", "inference_model_rows")
_OF_EVERY_RUN = {
    "efficiency_gap": Measure("efficiency gap", formatter=lambda gap: significant(gap if gap > 1e-12 else 0)),
    "train_seconds": Measure("train s"),
    "inference_seconds": Measure("ms each", formatter=lambda seconds: significant(1000 * seconds)),
    "train_model_rows": Measure("train rows", formatter=abbreviated),
    "inference_model_rows": Measure("rows each", formatter=abbreviated),
}
Measures = Mapping[str, Measure]


def measure_of(column: str, measures: Measures) -> Measure:
    """How to show a column, be it a metric among `measures`, its median, a cost or a P-score."""
    if column not in measures and (mean := measures.get(column.removesuffix("_median"))):
        return replace(mean, heading=f"{mean.heading} median", short_heading="median")
    return measures.get(column) or _OF_EVERY_RUN.get(column) or Measure(column, "high", decimals=2)


def measures_of(
    metrics: Mapping[str, Metric], reference: Tensor | None = None, empty: Tensor | None = None
) -> dict[str, Measure]:
    """For metrics in the user's order, on a problem with that `reference` [n, d] and `empty` values [n]."""
    measures, built_in = {}, built_in_options("metric")
    for place, (name, metric) in enumerate(metrics.items()):
        precedence = (metric.precedence if name in built_in else None) or (LAST + place if place else FIRST)
        needs_reference = "reference" in as_list(metric.needs)
        described = metric.heading or name, metric.best, metric.decimals, metric.short_heading
        measures[name] = Measure(*described, precedence, needs_reference, str(metric.version))
        if isinstance(metric, Distance):
            sizes = torch.ones(1) if reference is None else metric.compare(0 * reference, reference)
            base_value = None if empty is None else empty.abs().mean()
            tolerance = tie_tolerance(sizes.mean() ** (1 / metric.power), base_value).item()
            measures[name] = replace(measures[name], power=metric.power, tolerance=tolerance)
    return measures


def ranking_metric(measures: Measures, table: pd.DataFrame) -> str | None:
    """Of the metrics that some row of `table` has, the one with the first precedence."""
    return min(measured(list(measures), table), key=lambda name: measures[name].precedence, default=None)


def with_medians(columns: list[str], chosen: Collection[str], table: pd.DataFrame) -> list[str]:
    """The `columns`, with each of the `chosen` followed by its median if `table` has that."""
    medians = {name: measured([f"{name}_median"], table) for name in chosen}
    return [each for name in columns for each in (name, *medians.get(name, ()))]


def measured(columns: list[str], table: pd.DataFrame) -> list[str]:
    """Those of the `columns` in which some row of `table` has a value."""
    return [name for name in columns if name in table and table[name].notna().any()]
