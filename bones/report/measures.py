"""The former names of `metric_info`, until every caller has switched."""

import json

from bones.report.metric_info import FIRST, LAST, ROWS, TIMES, measured, ranking_metric
from bones.report.metric_info import MetricInfo as Measure
from bones.report.metric_info import MetricInfos as Measures
from bones.report.metric_info import column_info as measure_of
from bones.report.metric_info import describe_metrics as measures_of

STORED_FIELDS = list(json.loads(Measure("").to_json()))
__all__ = [
    "FIRST",
    "LAST",
    "ROWS",
    "TIMES",
    "Measure",
    "Measures",
    "measure_of",
    "measured",
    "measures_of",
    "ranking_metric",
]
