"""From a call's results to its table of scores, against a reference that can tell them apart."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from torch import Tensor

from bones.metrics.distances import L1
from bones.report.metric_info import MetricInfos, describe_metrics
from bones.report.statistics.bounds import with_bounds


def judged(
    scores: pd.DataFrame,
    values: Mapping[Any, Tensor],
    reference: Tensor,
    empty: Tensor,
    measures: MetricInfos,
    own_error: float | None,
) -> pd.DataFrame:
    """`with_bounds` for `scores` whose rows are those of the `values` [n, d], whichever metrics they have."""
    l1 = pd.Series(
        [L1().compare(each, reference).mean().item() for each in values.values()], scores.index, float
    )
    rounding = describe_metrics({"l1": L1()}, reference, empty)["l1"].tolerance
    return with_bounds(scores.assign(is_exact=False), measures, l1, rounding, own_error)
