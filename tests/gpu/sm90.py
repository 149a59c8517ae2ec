"""Compiles the kernels that a set of searches would launch for an H100, and prints their resource usage as JSON.

No GPU is needed: the driver is mocked, and each launch stops after compilation.
"""

import json
import re
import subprocess
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from vizinho import Index
from vizinho.search.gpu.device import Device

SHAPES = [(1, 1), (16, 8), (17, 9), (160, 64), (601, 96), (640, 768)]
WARP_SIZE = 32


def init_host_device(device):
    device.is_cuda = False
    device.index = -1
    device.torch_device = torch.device("cpu")


def compile_searches():
    """Return the distinct kernels that searches on `SHAPES` compile."""
    kernels_by_hash = {}
    original_run = triton.JITFunction.run

    def compile_without_launch(self, *args, **options):
        kernel = original_run(self, *args, **options | {"warmup": True})
        kernels_by_hash[kernel.hash] = kernel

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, WARP_SIZE),
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_without_launch
    Device.__init__ = init_host_device
    for metric in ("euclidean", "manhattan"):
        for shape in SHAPES:
            points = np.random.default_rng(0).normal(size=shape)
            Index(points, metric, device="cuda").query(points[:17], 1)
    return kernels_by_hash.values()


def inspect_kernel(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", file.name]
        disassembly = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    register_count, stack_bytes = re.search(r"REG:(\d+) STACK:(\d+)", disassembly).groups()
    return {
        "name": kernel.name,
        "thread_count": WARP_SIZE * kernel.metadata.num_warps,
        "register_count": int(register_count),
        "stack_bytes": int(stack_bytes),
        "shared_bytes": kernel.metadata.shared,
        "tensor_core_instructions": sorted(set(re.findall(r"\bHG?MMA\S*", disassembly))),
        "has_async_copies": "LDGSTS" in disassembly,
    }


if __name__ == "__main__":
    print(json.dumps([inspect_kernel(kernel) for kernel in compile_searches()], indent=1))
