"""Errors that are raised without torch or Triton."""

import sys

import numpy as np
import pytest

from vizinho import Index, KNNClassifier


@pytest.mark.parametrize("missing_module", ["torch", "triton"])
def test_missing_dependency_raises_with_install_command(missing_module, monkeypatch):
    for name in list(sys.modules):
        if name.startswith("vizinho.search.gpu."):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, missing_module, None)
    with pytest.raises(ImportError, match=r"needs torch and Triton.*pip install '\.\[gpu\]'"):
        Index([[0.0], [1.0]], device="cuda")


@pytest.mark.parametrize(("metric", "p", "name"), [("chebyshev", None, "Chebyshev"), ("minkowski", 3, "p=3")])
def test_unsupported_metric_raises(metric, p, name):
    with pytest.raises(ValueError, match=f"{name}.* needs the CPU"):
        Index([[0.0], [1.0]], metric, p=p, device="cuda")


def test_gower_with_missing_training_values_raises():
    with pytest.raises(ValueError, match="needs the CPU when the training rows have missing values"):
        KNNClassifier(1, metric="gower", device="cuda").fit([[0, 1], [np.nan, 2], [3, 4]], [0, 1, 0])
