from typing import get_args

from vizinho.search.metrics import METRICS, MetricName, resolve_metric_name


def test_metric_name_type_lists_every_metric():
    assert {resolve_metric_name(name) for name in get_args(MetricName)} == set(METRICS)
