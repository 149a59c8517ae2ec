import pytest
import torch

from vizinho import Index
from vizinho.search.gpu.device import Device

GIB = 2**30


@pytest.fixture
def mock_gpu(monkeypatch):
    """A function that makes torch report the given CUDA version and GPU."""

    def patch_torch(cuda_version="13.0", is_available=True, capability=(9, 0)):
        monkeypatch.setenv("TRITON_INTERPRET", "0")
        monkeypatch.setattr(torch.version, "cuda", cuda_version)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: is_available)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Tesla T4")
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)

    Index([[0.0]], device="cuda")  # Imports the kernels before TRITON_INTERPRET is patched.
    return patch_torch


@pytest.mark.parametrize(
    ("properties", "expected_message"),
    [
        ({"cuda_version": None}, "Install a CUDA build"),
        ({"is_available": False}, "Install an NVIDIA driver for CUDA 13.0"),
        ({"capability": (7, 5)}, r"capability 8\.0 .* Tesla T4"),
    ],
)
def test_unsupported_machine_raises_with_cause(mock_gpu, properties, expected_message):
    mock_gpu(**properties)
    with pytest.raises(RuntimeError, match=expected_message):
        Index([[0.0]], device="cuda")


def test_free_bytes_include_cache_and_exclude_workspace(mock_gpu, monkeypatch):
    mock_gpu()
    device = torch.device("cuda", 1)
    monkeypatch.setattr(torch.cuda, "mem_get_info", {device: (5 * GIB, 9 * GIB)}.get)
    monkeypatch.setattr(torch.cuda, "memory_reserved", {device: 3 * GIB}.get)
    monkeypatch.setattr(torch.cuda, "memory_allocated", {device: 1 * GIB}.get)
    assert Device().get_free_bytes() == 5.5 * GIB
