"""Padded float32 arrays for the training kernels, which process whole SIMD vectors only."""

import numpy as np
from numpy.typing import NDArray

from vizinho.jit.compilation import jit_function
from vizinho.jit.vectors import broadcast, store
from vizinho.search.filters.base import allocate_aligned

#: The number of float32 values that a kernel processes at a time.
VECTOR_SIZE = 32
#: Values of smaller magnitude are flushed to 0, because arithmetic on subnormal numbers is slow.
FLUSH_THRESHOLD = 1e-20


def round_up(size: int, multiple: int = VECTOR_SIZE) -> int:
    """Return the smallest multiple of `multiple` that is at least `size`."""
    return (size + multiple - 1) // multiple * multiple


def allocate_zeros(*shape: int) -> NDArray[np.float32]:
    """Return a float32 array of zeros, aligned for vector loads."""
    array = allocate_aligned(shape, np.float32)
    array.fill(0)
    return array


@jit_function
def fill_zeros(array: NDArray) -> None:
    """Zero a C-contiguous array whose size is a multiple of `VECTOR_SIZE`."""
    for start in range(0, array.size, VECTOR_SIZE):
        store(array, start, broadcast(np.float32(0), VECTOR_SIZE))
