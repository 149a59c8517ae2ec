"""The kernels run on a GPU if there is one, and otherwise in Triton's interpreter. See `make test-gpu`."""

import os
from importlib.util import find_spec
from typing import NamedTuple

import pytest

from vizinho.search.filters.base import FilterRequest
from vizinho.search.filters.candidate_buffer import CandidateBuffers

if find_spec("torch") and find_spec("triton"):
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this on import.
else:
    collect_ignore = [
        "test_benchmark.py",
        "test_bounds.py",
        "test_compiled.py",
        "test_device.py",
        "test_search.py",
    ]


class FilterCall(NamedTuple):
    request: FilterRequest
    buffers: CandidateBuffers


@pytest.fixture
def filter_calls(monkeypatch):
    """A list of the calls to the GPU filter.

    Correct results alone do not show that the filter works, since the engine falls back to brute force.
    """
    from vizinho.search.gpu.scan import DeviceScan

    calls = []
    find_candidates = DeviceScan.find_candidates

    def record_call(self, request, thread_count):
        buffers = find_candidates(self, request, thread_count)
        calls.append(FilterCall(request, buffers._replace(counts=buffers.counts.copy())))
        return buffers

    monkeypatch.setattr(DeviceScan, "find_candidates", record_call)
    return calls
