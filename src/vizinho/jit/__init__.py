"""Support for Numba kernels: compilation and caching, CPU detection, SIMD vector types and a thread pool."""
