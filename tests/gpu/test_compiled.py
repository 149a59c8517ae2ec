"""Tests of the kernels as compiled for an H100. They compile in a subprocess, outside Triton's interpreter."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

REGISTERS_PER_MULTIPROCESSOR = 65536
SHARED_BYTES_PER_MULTIPROCESSOR = 228 * 1024
#: The smallest limit on one program's shared memory among the supported GPUs.
MAX_PORTABLE_SHARED_BYTES = 99 * 1024


@pytest.fixture(scope="module")
def kernels():
    command = [sys.executable, "-W", "error", Path(__file__).with_name("sm90.py")]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def test_input_sizes_do_not_cause_recompilation(kernels):
    assert sorted(kernel["name"] for kernel in kernels) == 2 * ["scan_differences"] + 2 * ["scan_products"]


def test_two_programs_fit_a_multiprocessor_without_spills(kernels):
    for kernel in kernels:
        assert kernel["stack_bytes"] == 0
        assert 2 * kernel["thread_count"] * kernel["register_count"] <= REGISTERS_PER_MULTIPROCESSOR
        assert kernel["shared_bytes"] <= min(SHARED_BYTES_PER_MULTIPROCESSOR // 2, MAX_PORTABLE_SHARED_BYTES)
        assert kernel["has_async_copies"]


def test_only_product_kernel_uses_tensor_cores_with_float32_sums(kernels):
    for kernel in kernels:
        expected = ["HGMMA.64x128x16.F32"] if kernel["name"] == "scan_products" else []
        assert kernel["tensor_core_instructions"] == expected
