"""Explicit SIMD inside compiled functions, over LLVM's generic vectors.

A vector may have any number of lanes: LLVM splits it to fit AVX-512, AVX2 or NEON, with the same result.
Lane counts and shuffle orders must be constants. The operators + - * / & | ^ ~ << >> and the comparisons
work lane by lane, on two vectors of one type or on a vector and a scalar. Unlike Numba's scalars, lanes
keep their width and wrap around. Arrays are C-contiguous and indexed as if flat, with no bounds check.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.types.misc import unliteral

from gpuroi.ops.cpu.vector_type import (
    Vector,
    as_vector,
    call,
    common_vector,
    compare,
    operation,
    shuffled,
    typed,
)

_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _address(context: Any, builder: Any, array: Any, array_value: Any, index: Any, index_value: Any) -> Any:
    assert array.layout == "C", "SIMD needs a contiguous array"
    data = context.make_array(array)(context, builder, array_value).data
    return builder.gep(data, [context.cast(builder, index_value, index, types.intp)])


def _suffix(vector: Vector) -> str:
    return f"v{vector.lanes}{'f' if vector.is_float else 'i'}{vector.dtype.bitwidth}"


@operation
def load(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`array.flat[index : index + lanes]`, at any alignment."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, data: Any, at: Any, _: Any) -> Any:
        address = _address(context, builder, array, data, index, at)
        return builder.load(builder.bitcast(address, context.get_value_type(vector).as_pointer()), align=1)

    return typed(vector, (array, index, lanes), emit)


@operation
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the vector's bytes from `array.flat[index]` on."""

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any) -> None:
        address = _address(context, builder, array, data, index, at)
        builder.store(value, builder.bitcast(address, value.type.as_pointer()), align=1)

    return typed(types.void, (array, index, vector), emit)


def _masked_or_whole(builder: Any, lanes: int, count: Any, whole: Any, masked: Any) -> None:
    """Masked access is slow outside AVX-512, so it is kept for the vectors that need it."""
    enough = builder.icmp_signed(">=", count, _I64(lanes))
    with builder.if_else(enough, likely=True) as (then, otherwise):
        with then:
            whole()
        with otherwise:
            bits = builder.sub(builder.shl(_I64(1), count), _I64(1))
            masked(
                builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))
            )


@operation
def load_within(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """`load` of up to 64 lanes that may pass the array's end, where it gives zeros."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def emit(context: Any, builder: Any, data: Any, at: Any, _: Any) -> Any:
        kind = context.get_value_type(vector)
        address = builder.bitcast(_address(context, builder, array, data, index, at), kind.as_pointer())
        result, name = cgutils.alloca_once(builder, kind), f"llvm.masked.load.{_suffix(vector)}.p0"
        _masked_or_whole(
            builder,
            vector.lanes,
            builder.sub(context.make_array(array)(context, builder, data).nitems, at),
            lambda: builder.store(builder.load(address, align=1), result),
            lambda mask: builder.store(call(builder, name, kind, address, _I32(1), mask, kind(None)), result),
        )
        return builder.load(result)

    return typed(vector, (array, index, lanes), emit)


@operation
def store_first(_: Any, array: Any, index: Any, vector: Any, count: Any) -> Any:
    """`store` of no more than the first `count` of up to 64 lanes."""

    def emit(context: Any, builder: Any, data: Any, at: Any, value: Any, limit: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, data, index, at), value.type.as_pointer())
        name = f"llvm.masked.store.{_suffix(vector)}.p0"
        _masked_or_whole(
            builder,
            vector.lanes,
            limit,
            lambda: builder.store(value, address, align=1),
            lambda mask: call(builder, name, ir.VoidType(), value, address, _I32(1), mask),
        )

    return typed(types.void, (array, index, vector, count), emit)


@operation
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching `array.flat[index]` into the cache. The index may lie outside the array."""

    def emit(context: Any, builder: Any, data: Any, at: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, data, index, at), cgutils.voidptr_t)
        call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))

    return typed(types.void, (array, index), emit)


@operation
def gather(_: Any, array: Any, indices: Any) -> Any:
    """`array.flat[indices]`."""
    vector = Vector(array.dtype, indices.lanes)

    def emit(context: Any, builder: Any, data: Any, at: Any) -> Any:
        result = ir.Constant(context.get_value_type(vector), ir.Undefined)
        for lane in map(_I32, range(vector.lanes)):
            address = _address(
                context, builder, array, data, indices.dtype, builder.extract_element(at, lane)
            )
            result = builder.insert_element(result, builder.load(address), lane)
        return result

    return typed(vector, (array, indices), emit)


@operation
def splat(_: Any, value: Any, lanes: Any) -> Any:
    """`value` in every lane. Its type is the lanes' type: write `splat(np.int16(0), 32)`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(unliteral(value), lanes.literal_value)
    return typed(
        vector, (value, lanes), lambda context, builder, x, _: as_vector(context, builder, x, value, vector)
    )


@operation
def iota(_: Any, dtype: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    vector = Vector(dtype.instance_type, lanes.literal_value)
    return typed(
        vector, (dtype, lanes), lambda context, *_: context.get_value_type(vector)(list(range(vector.lanes)))
    )


@operation
def lane(_: Any, vector: Any, index: Any) -> Any:
    """One lane, as a scalar."""
    return typed(vector.dtype, (vector, index), lambda _, builder, x, at: builder.extract_element(x, at))


@operation
def select(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`np.where`. One of the two values may be a scalar."""
    vector = common_vector(chosen, otherwise)
    assert vector, "select needs a vector and a value of the same type"

    def emit(context: Any, builder: Any, where: Any, x: Any, y: Any) -> Any:
        x, y = (
            as_vector(context, builder, x, chosen, vector),
            as_vector(context, builder, y, otherwise, vector),
        )
        return builder.select(where, x, y)

    return typed(vector, (mask, chosen, otherwise), emit)


def _extreme(symbol: str, left: Any, right: Any) -> Any:
    vector = common_vector(left, right)
    assert vector, "the two values need the same type"

    def emit(context: Any, builder: Any, x: Any, y: Any) -> Any:
        x, y = as_vector(context, builder, x, left, vector), as_vector(context, builder, y, right, vector)
        return builder.select(compare(builder, vector, symbol, x, y), x, y)

    return typed(vector, (left, right), emit)


@operation
def minimum(_: Any, left: Any, right: Any) -> Any:
    return _extreme("<", left, right)


@operation
def maximum(_: Any, left: Any, right: Any) -> Any:
    return _extreme(">", left, right)


@operation
def absolute(_: Any, vector: Any) -> Any:
    """Of signed integers."""

    def emit(_: Any, builder: Any, x: Any) -> Any:
        return call(builder, f"llvm.abs.{_suffix(vector)}", x.type, x, cgutils.false_bit)

    return typed(vector, (vector,), emit)


@operation
def sqrt(_: Any, vector: Any) -> Any:
    return typed(
        vector, (vector,), lambda _, builder, x: call(builder, f"llvm.sqrt.{_suffix(vector)}", x.type, x)
    )


@operation
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """`astype`: widen, narrow by dropping high bits, or go between integers and floats. True becomes 1."""
    result = Vector(dtype.instance_type, vector.lanes)
    before, after = getattr(vector.dtype, "bitwidth", 1), result.dtype.bitwidth
    if vector.is_float and result.is_float:
        instruction = "fpext" if after > before else "fptrunc"
    elif vector.is_float:
        instruction = "fptosi" if result.is_signed else "fptoui"
    elif result.is_float:
        instruction = "sitofp" if vector.is_signed else "uitofp"
    else:
        instruction = "trunc" if after <= before else "sext" if vector.is_signed else "zext"

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        return getattr(builder, instruction)(value, context.get_value_type(result))

    return typed(result, (vector, dtype), emit)


@operation
def bitcast(_: Any, vector: Any, dtype: Any) -> Any:
    """`view`: the same bits as lanes of another type."""
    result = Vector(dtype.instance_type, vector.lanes * vector.dtype.bitwidth // dtype.instance_type.bitwidth)
    return typed(
        result,
        (vector, dtype),
        lambda context, builder, x, _: builder.bitcast(x, context.get_value_type(result)),
    )


def shuffle(order: Any) -> Any:
    """Make `f(first, second)`, which gives the lanes `order` of two vectors put end to end.

    Call this at module level: `even_lanes = shuffle(range(0, 32, 2))`.
    """
    order = [int(index) for index in order]

    def define(_: Any, first: Any, second: Any) -> Any:
        result = Vector(first.dtype, len(order))
        return typed(result, (first, second), lambda _, builder, x, y: shuffled(builder, x, y, order))

    return operation(define)


def _reduction(name: str, vector: Any) -> Any:
    assert not vector.is_float, "a float reduction would depend on its order"

    def emit(_: Any, builder: Any, value: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.{name}.{_suffix(vector)}", value.type.element, value)

    return typed(vector.dtype, (vector,), emit)


@operation
def sum_lanes(_: Any, vector: Any) -> Any:
    """The sum of integer lanes, in their own width."""
    return _reduction("add", vector)


@operation
def min_lanes(_: Any, vector: Any) -> Any:
    return _reduction("smin" if vector.is_signed else "umin", vector)


@operation
def to_bits(_: Any, mask: Any) -> Any:
    """A mask of up to 64 lanes as an int64, lane 0 in the lowest bit."""
    return typed(
        types.int64,
        (mask,),
        lambda _, builder, x: builder.zext(builder.bitcast(x, ir.IntType(mask.lanes)), _I64),
    )


@operation
def from_bits(_: Any, bits: Any, lanes: Any) -> Any:
    """The mask that `to_bits` turns into `bits`."""
    if not isinstance(lanes, types.IntegerLiteral):
        return None
    mask = Vector(types.boolean, lanes.literal_value)

    def emit(context: Any, builder: Any, value: Any, _: Any) -> Any:
        value = builder.trunc(context.cast(builder, value, bits, types.int64), ir.IntType(mask.lanes))
        return builder.bitcast(value, context.get_value_type(mask))

    return typed(mask, (bits, lanes), emit)


@operation
def count_ones(_: Any, value: Any) -> Any:
    """The set bits of an integer, or of each lane."""

    def emit(_: Any, builder: Any, x: Any) -> Any:
        suffix = _suffix(value) if isinstance(value, Vector) else f"i{value.bitwidth}"
        return call(builder, f"llvm.ctpop.{suffix}", x.type, x)

    return typed(unliteral(value), (value,), emit)


@operation
def lowest_bit(_: Any, bits: Any) -> Any:
    """The index of the lowest set bit of an integer that is not 0."""
    return typed(unliteral(bits), (bits,), lambda _, builder, x: builder.cttz(x, cgutils.true_bit))
