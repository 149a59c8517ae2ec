"""A pytest plugin that compiles the kernels with another CPU's tile sizes and an emulated int8 dot product.

EMULATED=vpdpbusd selects AVX-512 VNNI, and EMULATED=sdot selects NEON.
"""

import os
import tempfile

CACHE_DIRECTORY = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = CACHE_DIRECTORY.name

#: Whether each of an instruction's two byte operands is signed.
OPERAND_IS_SIGNED = {"vpdpbusd": (False, True), "sdot": (True, True), "udot": (False, False)}


def emit_portable_dot(emitter, operand_is_signed, sums, left, right):
    """Add the dot product of each group of four bytes to a lane of `sums`, using only generic LLVM instructions."""
    from llvmlite import ir

    builder = emitter.builder
    wide_type = ir.VectorType(ir.IntType(32), 4 * sums.type.count)
    factors = []
    for operand, is_signed in zip((left, right), operand_is_signed, strict=True):
        extend = builder.sext if is_signed else builder.zext
        factors.append(extend(operand, wide_type))
    products = builder.mul(*factors)
    for byte_index in range(4):
        sums = builder.add(sums, emitter.shuffle_lanes(products, range(byte_index, wide_type.count, 4)))
    return sums


def emulate_instruction(instruction):
    from vizinho.jit import cpu

    cpu.INT8_DOT_INSTRUCTION = instruction
    cpu.IS_X86 = instruction != "sdot"
    cpu.HAS_AVX512 = cpu.IS_X86
    cpu.LANES = 16 if cpu.IS_X86 else 4
    cpu.TILE_ROWS = 4 * cpu.LANES
    # This module reads the constants above when it is imported.
    from vizinho.jit.vectors import _Emitter

    call_native_intrinsic = _Emitter.call_intrinsic

    def call_intrinsic(emitter, name, return_type, *args):
        for mnemonic, operand_is_signed in OPERAND_IS_SIGNED.items():
            if mnemonic in name:
                return emit_portable_dot(emitter, operand_is_signed, *args)
        return call_native_intrinsic(emitter, name, return_type, *args)

    _Emitter.call_intrinsic = call_intrinsic


emulate_instruction(os.environ["EMULATED"])
