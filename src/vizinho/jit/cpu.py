"""SIMD features of the CPU that Numba compiles for."""

import platform

from numba import config
from numba.core.codegen import get_host_cpu_features


def _get_cpu_features() -> list[str]:
    """Return LLVM's feature flags, such as "+avx2", from NUMBA_CPU_FEATURES or else from the host."""
    features = vars(config)["CPU_FEATURES"]
    if features is None:
        features = get_host_cpu_features()
    return features.split(",")


_CPU_NAME = vars(config)["CPU_NAME"]
_CPU_FEATURES = _get_cpu_features()

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
HAS_AVX512 = "+avx512bw" in _CPU_FEATURES


def _select_int8_dot_instruction() -> str | None:
    vnni_feature = "+avx512vnni" if HAS_AVX512 else "+avxvnni"
    if vnni_feature in _CPU_FEATURES:
        return "vpdpbusd"
    if "+avx2" in _CPU_FEATURES and not HAS_AVX512:
        return "vpmaddubsw"
    if "+dotprod" in _CPU_FEATURES:
        return "sdot"
    return None


def _count_lanes() -> int:
    if HAS_AVX512:
        return 16
    # An x86 CPU that is specified only by name is assumed to have AVX2. A wrong assumption affects only speed.
    if IS_X86 and _CPU_NAME != "generic" and "-avx" not in _CPU_FEATURES:
        return 8
    return 4


#: The instruction for int8 dot products, or None if the CPU has none that is faster than int16 products.
INT8_DOT_INSTRUCTION = _select_int8_dot_instruction()

#: The number of 32-bit lanes in one SIMD register.
LANES = _count_lanes()

#: Rows in one tile of a scan. The accumulators of six queries fill 24 of 32 registers (AVX-512, NEON), or 12 of 16.
TILE_ROWS = LANES * (4 if HAS_AVX512 or not IS_X86 else 2)
