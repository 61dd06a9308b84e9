import json

import pytest
import torch

from bones.metrics.distances import L2
from bones.report.metric_info import MetricInfo, describe_metrics

STORED = (
    '{"heading": "l2", "best": "low", "decimals": null, "short_heading": null, "precedence": 2, '
    '"needs_reference": true, "version": "1", "power": 2, "tolerance": 5e-06}'
)


def test_a_description_is_stored_and_read_in_the_released_form():
    info = describe_metrics({"l2": L2()}, torch.tensor([[3.0, 4.0]], dtype=torch.float64))["l2"]
    assert json.loads(info.to_json()) == pytest.approx(json.loads(STORED))
    assert MetricInfo.from_json(info.to_json()) == info


@pytest.mark.parametrize(
    "change",
    [{"best": "middle"}, {"decimals": 31}, {"decimals": "3"}, {"power": 0}, {"meaning": ""}, {"other": 1}],
)
def test_an_invalid_description_is_refused(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        MetricInfo.from_json(json.dumps(json.loads(STORED) | change))
