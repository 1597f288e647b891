"""Sums of neighboring products, over the vectors of `simd`.

LLVM loses the generic pattern once an operand is a broadcast, so x86's instructions are named.
"""

from typing import Any

from llvmlite import binding, ir
from numba.core import types
from numba.core.registry import cpu_target

from gpuroi.ops.cpu.vector_type import Vector, as_vector, call, operation, shuffled, typed

binding.initialize_native_asmparser()
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
_PAIRS = {64: "avx512.pmaddw.d.512", 32: "avx2.pmadd.wd"}
_BYTE_PAIRS = {64: "avx512.pmaddubs.w.512", 32: "avx2.pmadd.ub.sw"}
HAS_VNNI = {64: "+avx512vnni" in _FEATURES, 32: "+avxvnni" in _FEATURES, 16: False}[REGISTER_BYTES]


def _bytes(value: Any) -> int:
    return int(value.type.count * value.type.element.width // 8)


def _by_halves(builder: Any, emit: Any, *values: Any) -> Any:
    def halves(value: Any) -> list[Any]:
        half = value.type.count // 2
        return [shuffled(builder, value, value, range(first, first + half)) for first in (0, half)]

    low, high = (emit(builder, *parts) for parts in zip(*map(halves, values), strict=True))
    return shuffled(builder, low, high, range(2 * low.type.count))


def _pairs(builder: Any, x: Any, y: Any) -> Any:
    """Into lanes of twice the width. Where they are bytes, those of `x` are from 0 to 127."""
    lanes, wide = x.type.count, ir.IntType(2 * x.type.element.width)
    if _bytes(x) > REGISTER_BYTES:
        return _by_halves(builder, _pairs, x, y)
    if name := (_BYTE_PAIRS if wide.width == 16 else _PAIRS).get(_bytes(x)):
        return call(builder, f"llvm.x86.{name}", ir.VectorType(wide, lanes // 2), x, y)
    products = builder.mul(*(builder.sext(value, ir.VectorType(wide, lanes)) for value in (x, y)))
    return builder.add(*(shuffled(builder, products, products, range(odd, lanes, 2)) for odd in (0, 1)))


def _added(builder: Any, sums: Any, x: Any, y: Any) -> Any:
    """`sums` plus the products within each 32 bits of `x` and `y`."""
    if _bytes(x) > REGISTER_BYTES:
        return _by_halves(builder, _added, sums, x, y)
    are_bytes = x.type.element.width == 8
    if HAS_VNNI:
        # Given its intrinsic, LLVM would split vpdpwssd in two for Intel's processors, at half the speed.
        prefix, register = ("", "v") if REGISTER_BYTES == 64 else ("{vex} ", "x")
        text = f"{prefix}{'vpdpbusd' if are_bytes else 'vpdpwssd'} $3, $2, $0"
        kind = ir.FunctionType(sums.type, [sums.type, x.type, y.type])
        return builder.asm(kind, text, f"={register},0,{register},{register}", [sums, x, y], False)
    return builder.add(sums, _pairs(builder, x, y))


@operation
def dot_pairs(_: Any, left: Any, right: Any) -> Any:
    """`left[0::2] * right[0::2] + left[1::2] * right[1::2]`, from int16 to int32."""
    assert left == right and left.dtype == types.int16, "dot_pairs needs two equal vectors of int16"
    result = Vector(types.int32, left.lanes // 2)
    return typed(result, (left, right), lambda _, builder, x, y: _pairs(builder, x, y))


@operation
def dot_words(_: Any, sums: Any, word: Any, weights: Any) -> Any:
    """int32 `sums` plus each 32 bits of `weights` times the int32 `word`, which is read as their type.

    That is two int16 or, with VNNI, four int8 of which the word's are from 0 to 127.
    """
    assert weights.lanes * weights.dtype.bitwidth == 32 * sums.lanes and 4 * sums.lanes % REGISTER_BYTES == 0
    assert HAS_VNNI or weights.dtype == types.int16

    def emit(context: Any, builder: Any, total: Any, x: Any, y: Any) -> Any:
        return _added(builder, total, builder.bitcast(as_vector(context, builder, x, word, sums), y.type), y)

    return typed(sums, (sums, word, weights), emit)


@operation
def dot_bytes(_: Any, sums: Any, word: Any, weights: Any) -> Any:
    """As `dot_words` of int8 on any processor, but each of the int16 `sums` takes only two products."""
    assert (sums.dtype, weights.dtype, weights.lanes) == (types.int16, types.int8, 2 * sums.lanes)
    words = Vector(types.int32, weights.lanes // 4)

    def emit(context: Any, builder: Any, total: Any, x: Any, y: Any) -> Any:
        values = builder.bitcast(as_vector(context, builder, x, word, words), y.type)
        return builder.add(total, _pairs(builder, values, y))

    return typed(sums, (sums, word, weights), emit)
