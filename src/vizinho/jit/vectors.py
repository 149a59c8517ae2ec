"""SIMD vector types and intrinsics for kernels. This is the only module that emits LLVM IR.

A vector can have any number of lanes; LLVM splits it to fit the CPU's registers. Vectors support the arithmetic,
comparison and bitwise operators, with another vector or with a scalar on either side. An `offset` counts elements
from the start of a C-contiguous array of any shape, and a `width` is a compile-time constant number of lanes.

No operation is reassociated, and only `multiply_add` may be fused, so float64 results are identical on every
instruction set.

Each `@_vector_intrinsic` function runs at compile time. It receives Numba's typing context and the *types* of its
arguments, and returns a signature and a code generator. Kernels call it without the first argument.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.base import BaseContext
from numba.core.datamodel.manager import DataModelManager
from numba.core.typing import Context, Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from vizinho.jit.cpu import HAS_AVX512, INT8_DOT_INSTRUCTION, LANES

#: A SIMD vector in a kernel. It exists only in compiled code, so it has no Python class.
type Vector = Any

type _CodeGenerator = Callable[[BaseContext, ir.IRBuilder, Signature, Sequence[ir.Value]], ir.Value | None]
type _Definition = tuple[Signature, _CodeGenerator]
type _BinaryEmitter = Callable[[_Emitter, ir.Value, ir.Value], ir.Value]

_I1 = ir.IntType(1)
_I8 = ir.IntType(8)
_I16 = ir.IntType(16)
_I32 = ir.IntType(32)
_I64 = ir.IntType(64)

#: Maps each float type to the integer type of the same size, and back.
_BITCAST_TYPES: dict[types.Type, types.Type] = {
    types.float32: types.int32,
    types.int32: types.float32,
    types.float64: types.int64,
    types.int64: types.float64,
}


class _VectorType(types.Type):
    """The Numba type of a vector with `width` lanes of `dtype`."""

    def __init__(self, dtype: types.Type, width: int) -> None:
        self.dtype = dtype
        self.width = width
        super().__init__(f"Vector({dtype}, {width})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """Represents a `_VectorType` as an LLVM vector."""

    def __init__(self, manager: DataModelManager, vector_type: _VectorType) -> None:
        element_type = manager.lookup(vector_type.dtype).get_value_type()
        super().__init__(manager, vector_type, ir.VectorType(element_type, vector_type.width))


class _Emitter:
    """Emits the LLVM instructions for one call of an intrinsic, whose argument values are `args`."""

    def __init__(
        self, context: BaseContext, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]
    ) -> None:
        self.context = context
        self.builder = builder
        self.signature = signature
        self.args = args

    @property
    def result_type(self) -> ir.Type:
        return self.context.get_value_type(self.signature.return_type)

    def get_vector_arg(self, arg_index: int, vector_type: _VectorType) -> ir.Value:
        """Return an argument as a vector of `vector_type`. A scalar is cast and broadcast."""
        value = self.args[arg_index]
        arg_type = self.signature.args[arg_index]
        if isinstance(arg_type, _VectorType):
            return value
        scalar = self.context.cast(self.builder, value, arg_type, vector_type.dtype)
        return self.broadcast_scalar(scalar, vector_type.width)

    def get_pointer(self, pointee_type: ir.Type, arg_index: int = 0) -> ir.Value:
        """Return a pointer into the array `args[arg_index]`, at the offset `args[arg_index + 1]`."""
        array_struct = self.context.make_array(self.signature.args[arg_index])
        array = array_struct(self.context, self.builder, self.args[arg_index])
        pointer = self.builder.gep(array.data, [self.args[arg_index + 1]])
        return self.builder.bitcast(pointer, pointee_type.as_pointer())

    def broadcast_scalar(self, scalar: ir.Value, width: int) -> ir.Value:
        undefined = ir.VectorType(scalar.type, 1)(ir.Undefined)
        return self.shuffle_lanes(self.builder.insert_element(undefined, scalar, _I32(0)), [0] * width)

    def shuffle_lanes(
        self, vector: ir.Value, lanes: Sequence[int], second: ir.Value | None = None
    ) -> ir.Value:
        """Return the `lanes` of the concatenation of `vector` and `second`."""
        shuffle_mask = ir.VectorType(_I32, len(lanes))(list(lanes))
        return self.builder.shuffle_vector(vector, vector if second is None else second, shuffle_mask)

    def call_intrinsic(self, name: str, return_type: ir.Type, *args: ir.Value) -> ir.Value:
        function_type = ir.FunctionType(return_type, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, args)

    def call_overloaded(self, name: str, vector_type: ir.VectorType, *args: ir.Value) -> ir.Value:
        """Call the overload of the LLVM intrinsic `name` that returns `vector_type`."""
        return self.call_intrinsic(f"{name}.{_get_type_suffix(vector_type)}", vector_type, *args)

    def compare_lanes(self, symbol: str, left: ir.Value, right: ir.Value) -> ir.Value:
        """Return the mask `left <symbol> right`. As in Python, only "!=" is true for NaN."""
        if isinstance(left.type.element, ir.IntType):
            return self.builder.icmp_signed(symbol, left, right)
        if symbol == "!=":
            return self.builder.fcmp_unordered(symbol, left, right)
        return self.builder.fcmp_ordered(symbol, left, right)

    def select_min(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.compare_lanes("<", right, left), right, left)

    def select_max(self, left: ir.Value, right: ir.Value) -> ir.Value:
        return self.builder.select(self.compare_lanes(">", right, left), right, left)

    def reduce_lanes(self, combine: Callable[[ir.Value, ir.Value], ir.Value], width: int = 1) -> ir.Value:
        """Combine the halves of the first argument until `width` lanes remain. One lane is returned as a scalar."""
        vector = self.args[0]
        while vector.type.count // 2 >= width:
            half = vector.type.count // 2
            low_half = self.shuffle_lanes(vector, range(half))
            high_half = self.shuffle_lanes(vector, range(half, 2 * half))
            vector = combine(low_half, high_half)
        return vector if width > 1 else self.builder.extract_element(vector, _I32(0))

    def map_registers(self, function: Callable[..., ir.Value], *vectors: ir.Value) -> ir.Value:
        """Apply `function` to each register-sized slice of 32-bit `vectors`, and concatenate the results."""
        results = []
        for start in range(0, vectors[0].type.count, LANES):
            registers = [self.shuffle_lanes(vector, range(start, start + LANES)) for vector in vectors]
            results.append(function(*registers))
        while len(results) > 1:
            results = [
                self.shuffle_lanes(low, range(2 * low.type.count), high)
                for low, high in zip(results[::2], results[1::2], strict=True)
            ]
        return results[0]


def _make_codegen(emit: Callable[[_Emitter], ir.Value | None]) -> _CodeGenerator:
    """Adapt a function of an `_Emitter` to the signature of Numba's code generators."""
    return lambda context, builder, signature, args: emit(_Emitter(context, builder, signature, args))


def _vector_intrinsic(define: Callable[..., _Definition]) -> Any:
    """Make `define` callable from kernels, with constant arguments typed as literals."""
    return intrinsic(prefer_literal=True)(define)


def _get_type_suffix(vector_type: ir.VectorType) -> str:
    """Return the suffix of an overloaded LLVM intrinsic, such as "v8f32"."""
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def _find_vector_type(*arg_types: types.Type) -> Any:
    """Return the first `_VectorType` in `arg_types`, or None if all are scalars."""
    return next((arg_type for arg_type in arg_types if isinstance(arg_type, _VectorType)), None)


def _make_binary_codegen(emit: _BinaryEmitter) -> _CodeGenerator:
    """Return the code generator of a lane-wise operation on two arguments, of which one may be a scalar."""

    def emit_on_vectors(emitter: _Emitter) -> ir.Value:
        vector_type = _find_vector_type(*emitter.signature.args)
        return emit(emitter, emitter.get_vector_arg(0, vector_type), emitter.get_vector_arg(1, vector_type))

    return _make_codegen(emit_on_vectors)


# Operators


def _overload_operators(operators: Iterable[Callable], emit: _BinaryEmitter, *, returns_mask: bool) -> None:
    """Register the typing and the code generation of binary `operators` for vectors."""

    def infer_type(left: types.Type, right: types.Type) -> _VectorType | None:
        vector_type = _find_vector_type(left, right)
        if vector_type is not None and returns_mask:
            return _VectorType(types.boolean, vector_type.width)
        return vector_type

    signatures = [(_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)]
    for function in operators:
        type_callable(function)(lambda context: infer_type)
        for arg_types in signatures:
            lower_builtin(function, *arg_types)(_make_binary_codegen(emit))


def _overload_arithmetic(instruction: str, *operators: Callable) -> None:
    """Map `operators` to the IRBuilder method `instruction`, which has the prefix "f" for floats."""

    def emit_arithmetic(emitter: _Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
        method_name = instruction if isinstance(left.type.element, ir.IntType) else f"f{instruction}"
        return getattr(emitter.builder, method_name)(left, right)

    _overload_operators(operators, emit_arithmetic, returns_mask=False)


def _overload_comparison(symbol: str, function: Callable) -> None:
    def emit_comparison(emitter: _Emitter, left: ir.Value, right: ir.Value) -> ir.Value:
        return emitter.compare_lanes(symbol, left, right)

    _overload_operators([function], emit_comparison, returns_mask=True)


_overload_arithmetic("add", operator.add, operator.iadd)
_overload_arithmetic("sub", operator.sub, operator.isub)
_overload_arithmetic("mul", operator.mul, operator.imul)
_overload_arithmetic("div", operator.truediv)
_overload_arithmetic("and_", operator.and_, operator.iand)
_overload_arithmetic("or_", operator.or_, operator.ior)
_overload_comparison("<", operator.lt)
_overload_comparison("<=", operator.le)
_overload_comparison(">", operator.gt)
_overload_comparison(">=", operator.ge)
_overload_comparison("==", operator.eq)
_overload_comparison("!=", operator.ne)


# Lane-wise functions


@_vector_intrinsic
def minimum(_: Context, left: types.Type, right: types.Type) -> _Definition:
    """Return the lane-wise minimum, or the lane of `left` where either is NaN."""
    return _find_vector_type(left, right)(left, right), _make_binary_codegen(_Emitter.select_min)


@_vector_intrinsic
def maximum(_: Context, left: types.Type, right: types.Type) -> _Definition:
    """Return the lane-wise maximum, or the lane of `left` where either is NaN."""
    return _find_vector_type(left, right)(left, right), _make_binary_codegen(_Emitter.select_max)


@_vector_intrinsic
def absolute_value(_: Context, vector: _VectorType) -> _Definition:
    """Return the absolute value of each float lane."""

    def emit_fabs(emitter: _Emitter) -> ir.Value:
        return emitter.call_overloaded("llvm.fabs", emitter.result_type, *emitter.args)

    return vector(vector), _make_codegen(emit_fabs)


@_vector_intrinsic
def square_root(_: Context, vector: _VectorType) -> _Definition:
    """Return the square root of each float lane."""

    def emit_sqrt(emitter: _Emitter) -> ir.Value:
        return emitter.call_overloaded("llvm.sqrt", emitter.result_type, *emitter.args)

    return vector(vector), _make_codegen(emit_sqrt)


@_vector_intrinsic
def where(_: Context, mask: _VectorType, if_true: types.Type, if_false: types.Type) -> _Definition:
    """Return `if_true` where `mask` is set and `if_false` elsewhere. Two scalars give float32 lanes."""
    vector_type = _find_vector_type(if_true, if_false)
    if vector_type is None:
        vector_type = _VectorType(types.float32, mask.width)

    def emit_select(emitter: _Emitter) -> ir.Value:
        return emitter.builder.select(
            emitter.args[0], emitter.get_vector_arg(1, vector_type), emitter.get_vector_arg(2, vector_type)
        )

    return vector_type(mask, if_true, if_false), _make_codegen(emit_select)


@_vector_intrinsic
def multiply_add(_: Context, left: types.Type, right: types.Type, addend: types.Type) -> _Definition:
    """Return `left * right + addend`, with a single rounding if the CPU has a fused multiply-add."""
    vector_type = _find_vector_type(left, right, addend)

    def emit_fmuladd(emitter: _Emitter) -> ir.Value:
        operands = [emitter.get_vector_arg(arg_index, vector_type) for arg_index in range(3)]
        return emitter.call_overloaded("llvm.fmuladd", emitter.result_type, *operands)

    return vector_type(left, right, addend), _make_codegen(emit_fmuladd)


@_vector_intrinsic
def convert_lanes(_: Context, vector: _VectorType) -> _Definition:
    """Convert int32 lanes to float32, or truncate float32 lanes to int32."""
    is_integer = vector.dtype == types.int32
    result_type = _VectorType(types.float32 if is_integer else types.int32, vector.width)

    def emit_conversion(emitter: _Emitter) -> ir.Value:
        convert = emitter.builder.sitofp if is_integer else emitter.builder.fptosi
        return convert(emitter.args[0], emitter.result_type)

    return result_type(vector), _make_codegen(emit_conversion)


@_vector_intrinsic
def reinterpret_bits(_: Context, value: types.Type) -> _Definition:
    """Reinterpret a float scalar or vector as the integer type of the same size, or the reverse."""
    result_type: types.Type
    if isinstance(value, _VectorType):
        result_type = _VectorType(_BITCAST_TYPES[value.dtype], value.width)
    else:
        result_type = _BITCAST_TYPES[value]

    def emit_bitcast(emitter: _Emitter) -> ir.Value:
        return emitter.builder.bitcast(emitter.args[0], emitter.result_type)

    return result_type(value), _make_codegen(emit_bitcast)


# Dot products of packed values


def _emit_float32_dot(emitter: _Emitter, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """Emit `sums + left * right`, where all three are float32 values stored in int32 lanes."""
    float_type = ir.VectorType(ir.FloatType(), sums.type.count)
    operands = [emitter.builder.bitcast(vector, float_type) for vector in (left, right, sums)]
    return emitter.builder.bitcast(emitter.call_overloaded("llvm.fmuladd", float_type, *operands), sums.type)


def _emit_int16_dot(emitter: _Emitter, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """Add to each lane of the register `sums` the dot product of two int16 from `left` and two from `right`."""
    builder = emitter.builder
    narrow_type = ir.VectorType(_I16, 2 * LANES)
    wide_type = ir.VectorType(_I32, 2 * LANES)
    factors = [builder.sext(builder.bitcast(vector, narrow_type), wide_type) for vector in (left, right)]
    products = builder.mul(*factors)
    even_products = emitter.shuffle_lanes(products, range(0, 2 * LANES, 2))
    odd_products = emitter.shuffle_lanes(products, range(1, 2 * LANES, 2))
    return builder.add(sums, builder.add(even_products, odd_products))


def _emit_int8_dot(
    emitter: _Emitter, sums: ir.Value, left: ir.Value, right: ir.Value, *, is_unsigned: bool = False
) -> ir.Value:
    """Add to each lane of the register `sums` the dot product of four bytes from `left` and four from `right`."""
    builder = emitter.builder
    bytes_type = ir.VectorType(_I8, 4 * LANES)
    factors = [builder.bitcast(vector, bytes_type) for vector in (left, right)]
    if INT8_DOT_INSTRUCTION == "vpmaddubsw":
        int16_type = ir.VectorType(_I16, 2 * LANES)
        products = emitter.call_intrinsic("llvm.x86.avx2.pmadd.ub.sw", int16_type, *factors)
        return builder.bitcast(builder.add(builder.bitcast(sums, int16_type), products), sums.type)
    if INT8_DOT_INSTRUCTION == "sdot":
        instruction = "udot" if is_unsigned else "sdot"
        return emitter.call_intrinsic(
            f"llvm.aarch64.neon.{instruction}.v4i32.v16i8", sums.type, sums, *factors
        )
    return emitter.call_intrinsic(f"llvm.x86.avx512.vpdpbusd.{32 * LANES}", sums.type, sums, *factors)


def _emit_uint8_min_sum(emitter: _Emitter, sums: ir.Value, left: ir.Value, right: ir.Value) -> ir.Value:
    """Add to each lane of the register `sums` the four byte-wise minima of `left` and `right`."""
    bytes_type = ir.VectorType(_I8, 4 * LANES)
    operands = [emitter.builder.bitcast(vector, bytes_type) for vector in (left, right)]
    minima = emitter.call_overloaded("llvm.umin", bytes_type, *operands)
    ones = bytes_type([1] * bytes_type.count)
    return _emit_int8_dot(emitter, sums, minima, ones, is_unsigned=True)


_INTEGER_DOT_EMITTERS: dict[types.Type, Callable[..., ir.Value]] = {
    types.int16: _emit_int16_dot,
    types.int8: _emit_int8_dot,
    types.uint8: _emit_uint8_min_sum,
}


@_vector_intrinsic
def accumulate_dot(
    _: Context,
    sums: _VectorType,
    words: _VectorType,
    array: types.Array,
    offset: types.Integer,
    prototype: types.Array,
) -> _Definition:
    """Add to each lane of `sums` the dot product of that lane of `words` and the 32-bit word `array[offset]`.

    The dtype of the array `prototype` specifies the values that are packed in a word:

    - float32: one value.
    - int16: two values.
    - int8: four values. On x86, those in `words` are unsigned. With `vpmaddubsw`, a lane of `sums` holds two int16
      accumulators, one for each pair of bytes. They wrap around, but the dot product of a pair must fit in int16.
    - uint8: four values, for which the sum of the minima replaces the dot product.
    """

    def emit_dot(emitter: _Emitter) -> ir.Value:
        word = emitter.builder.load(emitter.get_pointer(_I32, arg_index=2))
        if prototype.dtype == types.float32:
            broadcast_word = emitter.broadcast_scalar(word, sums.width)
            return _emit_float32_dot(emitter, emitter.args[0], emitter.args[1], broadcast_word)
        emit_register_dot = _INTEGER_DOT_EMITTERS[prototype.dtype]
        right = emitter.broadcast_scalar(word, LANES)
        return emitter.map_registers(
            lambda accumulator, left: emit_register_dot(emitter, accumulator, left, right), *emitter.args[:2]
        )

    return sums(sums, words, array, types.intp, prototype), _make_codegen(emit_dot)


@_vector_intrinsic
def dot_sums_to_float32(_: Context, sums: _VectorType, prototype: types.Array) -> _Definition:
    """Convert the result of `accumulate_dot` with the same `prototype` to float32."""

    def add_int16_pairs(emitter: _Emitter, register: ir.Value) -> ir.Value:
        int16_type = ir.VectorType(_I16, 2 * LANES)
        pairs = emitter.builder.bitcast(register, int16_type)
        ones = int16_type([1] * int16_type.count)
        return emitter.call_intrinsic("llvm.x86.avx2.pmadd.wd", register.type, pairs, ones)

    def emit_conversion(emitter: _Emitter) -> ir.Value:
        lanes = emitter.args[0]
        if prototype.dtype == types.float32:
            return emitter.builder.bitcast(lanes, emitter.result_type)
        if prototype.dtype in (types.int8, types.uint8) and INT8_DOT_INSTRUCTION == "vpmaddubsw":
            lanes = emitter.map_registers(lambda register: add_int16_pairs(emitter, register), lanes)
        return emitter.builder.sitofp(lanes, emitter.result_type)

    return _VectorType(types.float32, sums.width)(sums, prototype), _make_codegen(emit_conversion)


# Construction and lane access


@_vector_intrinsic
def broadcast(_: Context, value: types.Number, width: types.IntegerLiteral) -> _Definition:
    """Return a vector with the scalar `value` in each of its `width` lanes."""
    vector_type = _VectorType(types.unliteral(value), width.literal_value)
    return vector_type(value, width), _make_codegen(lambda emitter: emitter.get_vector_arg(0, vector_type))


@_vector_intrinsic
def lane_indices(_: Context, width: types.IntegerLiteral) -> _Definition:
    """Return the int32 vector `[0, 1, ..., width - 1]`."""
    vector_type = _VectorType(types.int32, width.literal_value)
    indices = list(range(vector_type.width))
    return vector_type(width), _make_codegen(lambda emitter: emitter.result_type(indices))


@_vector_intrinsic
def lane_count(_: Context, vector: _VectorType) -> _Definition:
    """Return the number of lanes in `vector`."""
    return types.int64(vector), _make_codegen(lambda emitter: _I64(vector.width))


@_vector_intrinsic
def extract_lane(_: Context, vector: _VectorType, index: types.Integer) -> _Definition:
    """Return lane `index` of `vector`."""
    codegen = _make_codegen(lambda emitter: emitter.builder.extract_element(*emitter.args))
    return vector.dtype(vector, types.intp), codegen


def _emit_native_compress(emitter: _Emitter) -> ir.Value:
    vector, bitmask = emitter.args
    low_bits = emitter.builder.trunc(bitmask, ir.IntType(LANES))
    mask = emitter.builder.bitcast(low_bits, ir.VectorType(_I1, LANES))
    undefined = emitter.result_type(ir.Undefined)
    return emitter.call_overloaded(
        "llvm.experimental.vector.compress", emitter.result_type, vector, mask, undefined
    )


def _make_compress_table() -> bytes:
    """Return, for each bitmask, the `LANES` lane indices with those of the set bits first."""
    table = bytearray()
    for bitmask in range(1 << LANES):
        table.extend(lane for lane in range(LANES) if (bitmask >> lane) & 1)
        table.extend(lane for lane in range(LANES) if not (bitmask >> lane) & 1)
    return bytes(table)


def _emit_table_compress(emitter: _Emitter) -> ir.Value:
    builder = emitter.builder
    vector, bitmask = emitter.args
    entry_type = ir.VectorType(_I8, LANES)
    table = emitter.context.insert_const_bytes(builder.module, _make_compress_table())
    entries = builder.bitcast(table, entry_type.as_pointer())
    entry_pointer = builder.gep(entries, [builder.and_(bitmask, _I64((1 << LANES) - 1))])
    permutation = builder.zext(builder.load(entry_pointer, align=1), ir.VectorType(_I32, LANES))
    result = emitter.result_type(ir.Undefined)
    for lane in range(LANES):  # LLVM combines these instructions into one permutation.
        value = builder.extract_element(vector, builder.extract_element(permutation, _I32(lane)))
        result = builder.insert_element(result, value, _I32(lane))
    return result


@_vector_intrinsic
def compress_lanes(_: Context, vector: _VectorType, bitmask: types.Integer) -> _Definition:
    """Move the lanes whose bit is set in `bitmask` to the front of a register. The other lanes are undefined."""
    emit = _emit_native_compress if HAS_AVX512 else _emit_table_compress
    return vector(vector, types.int64), _make_codegen(emit)


# Memory access


@_vector_intrinsic
def load(_: Context, array: types.Array, offset: types.Integer, width: types.IntegerLiteral) -> _Definition:
    """Load `width` elements of `array`, starting at `offset`."""

    def emit_load(emitter: _Emitter) -> ir.Value:
        return emitter.builder.load(emitter.get_pointer(emitter.result_type), align=1)

    return _VectorType(array.dtype, width.literal_value)(array, types.intp, width), _make_codegen(emit_load)


@_vector_intrinsic
def load_as_float64(
    _: Context,
    array: types.Array,
    offset: types.Integer,
    max_count: types.Integer,
    width: types.IntegerLiteral,
) -> _Definition:
    """Load `min(max_count, width)` floats as `width` float64 lanes, padded with zeros."""
    size = width.literal_value

    def emit_load(emitter: _Emitter) -> ir.Value:
        builder = emitter.builder
        stored_type = ir.VectorType(emitter.context.get_value_type(array.dtype), size)
        pointer = emitter.get_pointer(stored_type)
        result_pointer = cgutils.alloca_once(builder, stored_type)
        readable_count = emitter.args[2]
        with builder.if_else(builder.icmp_signed(">=", readable_count, _I64(size))) as (if_full, if_partial):
            with if_full:
                builder.store(builder.load(pointer, align=1), result_pointer)
            with if_partial:
                indices = ir.VectorType(_I64, size)(list(range(size)))
                mask = emitter.compare_lanes("<", indices, emitter.broadcast_scalar(readable_count, size))
                name = f"llvm.masked.load.{_get_type_suffix(stored_type)}.p0"
                alignment = _I32(1)
                zeros = stored_type(None)
                builder.store(
                    emitter.call_intrinsic(name, stored_type, pointer, alignment, mask, zeros), result_pointer
                )
        values = builder.load(result_pointer)
        return values if array.dtype == types.float64 else builder.fpext(values, emitter.result_type)

    return _VectorType(types.float64, size)(array, types.intp, types.intp, width), _make_codegen(emit_load)


@_vector_intrinsic
def store(_: Context, array: types.Array, offset: types.Integer, vector: _VectorType) -> _Definition:
    """Write the bits of `vector` to `array`, starting at `offset`, without converting them."""

    def emit_store(emitter: _Emitter) -> None:
        value = emitter.args[2]
        emitter.builder.store(value, emitter.get_pointer(value.type), align=1)

    return types.void(array, types.intp, vector), _make_codegen(emit_store)


@_vector_intrinsic
def prefetch(_: Context, array: types.Array, offset: types.Integer) -> _Definition:
    """Start loading the cache line of `array` at `offset`."""

    def emit_prefetch(emitter: _Emitter) -> None:
        for_reading = _I32(0)
        max_locality = _I32(3)
        data_cache = _I32(1)
        pointer = emitter.get_pointer(_I8)
        emitter.call_intrinsic(
            "llvm.prefetch.p0", ir.VoidType(), pointer, for_reading, max_locality, data_cache
        )

    return types.void(array, types.intp), _make_codegen(emit_prefetch)


# Bitmasks


@_vector_intrinsic
def to_bitmask(_: Context, mask: _VectorType) -> _Definition:
    """Convert a vector of booleans to an int64, with lane 0 in the lowest bit."""

    def emit_conversion(emitter: _Emitter) -> ir.Value:
        return emitter.builder.zext(emitter.builder.bitcast(emitter.args[0], ir.IntType(mask.width)), _I64)

    return types.int64(mask), _make_codegen(emit_conversion)


@_vector_intrinsic
def count_trailing_zeros(_: Context, value: types.Integer) -> _Definition:
    """Return the index of the lowest set bit of `value`, or 64 if `value` is 0."""
    codegen = _make_codegen(lambda emitter: emitter.builder.cttz(emitter.args[0], _I1(0)))
    return types.int64(types.int64), codegen


@_vector_intrinsic
def bit_count(_: Context, value: types.Integer) -> _Definition:
    """Return the number of set bits in `value`."""
    return types.int64(types.int64), _make_codegen(lambda emitter: emitter.builder.ctpop(emitter.args[0]))


# Reductions


@_vector_intrinsic
def reduce_sum(_: Context, vector: _VectorType) -> _Definition:
    """Return the sum of the float lanes, added pairwise in a fixed order."""
    return vector.dtype(vector), _make_codegen(lambda emitter: emitter.reduce_lanes(emitter.builder.fadd))


@_vector_intrinsic
def reduce_min(_: Context, vector: _VectorType) -> _Definition:
    """Return the smallest lane."""
    return vector.dtype(vector), _make_codegen(lambda emitter: emitter.reduce_lanes(emitter.select_min))


@_vector_intrinsic
def reduce_max(_: Context, vector: _VectorType) -> _Definition:
    """Return the largest lane."""
    return vector.dtype(vector), _make_codegen(lambda emitter: emitter.reduce_lanes(emitter.select_max))


@_vector_intrinsic
def reduce_min_to_register(_: Context, vector: _VectorType) -> _Definition:
    """Return the lane-wise minimum of the registers of `vector`, which has `LANES` lanes."""
    codegen = _make_codegen(lambda emitter: emitter.reduce_lanes(emitter.select_min, LANES))
    return _VectorType(vector.dtype, LANES)(vector), codegen
