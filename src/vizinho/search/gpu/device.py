"""The GPU that holds a filter's rows, and the lock that serialises access to it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import triton
from numpy.typing import NDArray

from vizinho.i18n.messages import Message

#: The lowest compute capability that Triton supports.
_MIN_CAPABILITY = (8, 0)
#: Memory reserved for one streamed block, one batch's candidate buffers and the encoding of rows: 1.5 GiB.
_WORKSPACE_BYTES = 3 << 29

#: Triton's compiler and interpreter are not thread-safe. The lock also bounds the workspace to one thread's.
_DEVICE_LOCK = threading.Lock()


class Device:
    """torch's current GPU, or host memory when TRITON_INTERPRET=1 selects Triton's interpreter."""

    def __init__(self) -> None:
        self.is_cuda = not triton.knobs.runtime.interpret
        if self.is_cuda:
            self.index = _get_current_gpu_index()
            self.torch_device = torch.device("cuda", self.index)
        else:
            self.index = -1  # torch.cuda.device(-1) is a no-op.
            self.torch_device = torch.device("cpu")

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Give this thread exclusive use of the device. torch's current device and mode are thread-local."""
        with torch.cuda.device(self.index), torch.inference_mode(), _DEVICE_LOCK:
            yield
            self.synchronize_stream()  # The next thread may use another stream.

    def synchronize_stream(self) -> None:
        if self.is_cuda:
            torch.cuda.current_stream(self.torch_device).synchronize()

    def get_free_bytes(self) -> float:
        """Return the memory available for rows, including what torch's allocator has cached."""
        if not self.is_cuda:
            return np.inf
        free_bytes, _ = torch.cuda.mem_get_info(self.torch_device)
        reserved_bytes = torch.cuda.memory_reserved(self.torch_device)
        cached_bytes = reserved_bytes - torch.cuda.memory_allocated(self.torch_device)
        return free_bytes + cached_bytes - _WORKSPACE_BYTES

    def allocate_pinned(self, *shape: int) -> torch.Tensor:
        """Return an uninitialised float32 host tensor, page-locked so that it uploads at full bus speed."""
        with torch.cuda.device(self.index):
            return torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=self.is_cuda)

    def upload_array(self, array: NDArray) -> torch.Tensor:
        return torch.tensor(array, device=self.torch_device)


def _get_current_gpu_index() -> int:
    """Return the index of torch's current GPU. Raise RuntimeError if there is none that Triton supports."""
    if torch.version.cuda is None:
        raise RuntimeError(
            Message(
                "device='cuda' needs a CUDA build of torch, but this is torch {version}. Install a CUDA build on "
                "a machine with an NVIDIA GPU, or use device='cpu'.",
                version=torch.__version__,
            )
        )
    if not torch.cuda.is_available():
        raise RuntimeError(
            Message(
                "device='cuda' needs an NVIDIA GPU, but torch finds none. Install an NVIDIA driver for CUDA "
                "{cuda_version} and check CUDA_VISIBLE_DEVICES, or use device='cpu'.",
                cuda_version=torch.version.cuda,
            )
        )
    if torch.cuda.get_device_capability() < _MIN_CAPABILITY:
        raise RuntimeError(
            Message(
                "device='cuda' needs compute capability {major}.{minor} (Ampere) or later, which the "
                "{device_name} lacks. Use device='cpu'.",
                major=_MIN_CAPABILITY[0],
                minor=_MIN_CAPABILITY[1],
                device_name=torch.cuda.get_device_name(),
            )
        )
    return torch.cuda.current_device()
