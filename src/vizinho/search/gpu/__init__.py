"""Filters that run on an NVIDIA GPU. Only this module can be imported without torch and Triton."""

import numpy as np

from vizinho.i18n.messages import Message
from vizinho.search.distance import GOWER, NAN_EUCLIDEAN, Metric, Points
from vizinho.search.filters.base import Filter
from vizinho.search.filters.normalization import Normalization
from vizinho.search.metrics import GPU_POWERS, METRICS

#: Up to this many features, Euclidean distances are computed from differences. They are cheap there, and
#: neighbours can be closer together than float16 resolves.
_MAX_DIFFERENCE_FEATURE_COUNT = 8


def make_filter(metric: Metric, normalization: Normalization, points: Points, thread_count: int) -> Filter:
    """Upload `points` and return the GPU filter for `metric`."""
    _check_supported(metric, points)
    try:
        from vizinho.search.gpu.differences import DeviceDifferenceScan
        from vizinho.search.gpu.products import DeviceProductScan
    except ModuleNotFoundError as error:
        raise ImportError(
            Message(
                "device='cuda' needs torch and Triton, but there is no module named {name!r}. Install vizinho's "
                "gpu extra (in a checkout: pip install '.[gpu]'), or use device='cpu'.",
                name=error.name,
            )
        ) from error
    if metric.power == 2 and points.values.shape[1] > _MAX_DIFFERENCE_FEATURE_COUNT:
        return DeviceProductScan(metric, normalization, points, thread_count)
    return DeviceDifferenceScan(metric, normalization, points, thread_count)


def _check_supported(metric: Metric, points: Points) -> None:
    """Raise ValueError if no GPU kernel computes `metric` on `points`."""
    if metric.kind == NAN_EUCLIDEAN:
        raise ValueError(Message("The nan_euclidean distance needs the CPU: use {@device=cpu}."))
    if metric.power not in GPU_POWERS:
        if metric.power == np.inf:
            distance_name = Message("Chebyshev distance")
        else:
            distance_name = Message("Minkowski distance with p={power:g}", power=metric.power)
        raise ValueError(
            Message(
                "The {distance_name} needs the CPU: use {@device=cpu}. The GPU supports the metrics {metrics:all}.",
                distance_name=distance_name,
                metrics=[name for name, spec in METRICS.items() if spec.runs_on_gpu],
            )
        )
    if metric.kind == GOWER and np.isnan(points.values.min()):
        raise ValueError(
            Message(
                "The Gower distance needs the CPU when the training rows have missing values: use {@device=cpu}."
            )
        )
