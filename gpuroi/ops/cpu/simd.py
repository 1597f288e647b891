"""Explicit SIMD inside compiled functions, over LLVM's generic vectors.

A vector may have any number of lanes: LLVM splits it to fit AVX-512, AVX2 or NEON, with the same result.
Lane counts and shuffle orders must be constants. The operators + - * / & | ^ ~ << >> and the comparisons
work lane by lane, on two vectors of one type or on a vector and a scalar. Unlike Numba's scalars, lanes
keep their width and wrap around. Arrays are C-contiguous and indexed as if flat, with no bounds check.
"""

import operator
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.registry import cpu_target
from numba.core.types.misc import unliteral
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model

binding.initialize_native_asmparser()
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

REGISTER_BYTES = 64 if "+avx512bw" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
HAS_VNNI = {64: "+avx512vnni" in _FEATURES, 32: "+avxvnni" in _FEATURES, 16: False}[REGISTER_BYTES]
# LLVM loses the generic pattern of a dot product once an operand is a broadcast, so x86's are named.
_PAIRS = {64: "avx512.pmaddw.d.512", 32: "avx2.pmadd.wd"}
_BYTE_PAIRS = {64: "avx512.pmaddubs.w.512", 32: "avx2.pmadd.ub.sw"}
_I32, _I64 = ir.IntType(32), ir.IntType(64)


class Vector(types.Type):
    """`lanes` values of one type. A vector of booleans is a mask."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        self.is_float, self.is_signed = isinstance(dtype, types.Float), getattr(dtype, "signed", False)
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def suffix(self) -> str:
        """Its part in the names of LLVM's functions."""
        return f"v{self.lanes}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _vector(dtype: Any, lanes: Any) -> Vector | None:
    """None makes Numba ask again, with the count as a constant."""
    return Vector(dtype, lanes.literal_value) if isinstance(lanes, types.IntegerLiteral) else None


def _common_vector(*operands: Any) -> Any:
    """The one vector type among `operands`, if all the others are scalars, and else None."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    allowed = all(isinstance(operand, Vector | types.Number | types.Boolean) for operand in operands)
    return vectors.pop() if allowed and len(vectors) == 1 else None


class _Operand(NamedTuple):
    """Numba's type of an argument, and LLVM's value."""

    type: Any
    value: Any


class _Code:
    """Emits one operation's instructions. Its result has the type `result` in Numba, and `kind` in LLVM."""

    def __init__(self, context: Any, builder: Any, result: Any) -> None:
        self.context, self.builder = context, builder
        self.result, self.kind = result, context.get_value_type(result)

    def call(self, name: str, kind: Any, *values: Any) -> Any:
        declared = ir.FunctionType(kind, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, declared, name), values)

    def shuffled(self, first: Any, second: Any, order: Any) -> Any:
        lanes = [_I32(lane) for lane in order]
        return self.builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))

    def cast(self, scalar: _Operand, dtype: Any) -> Any:
        return self.context.cast(self.builder, scalar.value, scalar.type, dtype)

    def repeated(self, scalar: _Operand, vector: Vector) -> Any:
        empty = ir.Constant(self.context.get_value_type(vector), ir.Undefined)
        first = self.builder.insert_element(empty, self.cast(scalar, vector.dtype), _I32(0))
        return self.shuffled(first, empty, [0] * vector.lanes)

    def vectors(self, *operands: _Operand) -> list[Any]:
        """Their values, with any scalar converted to the lanes' type and repeated."""
        vector = _common_vector(*(operand.type for operand in operands))
        return [each.value if each.type == vector else self.repeated(each, vector) for each in operands]

    def array(self, array: _Operand) -> Any:
        assert array.type.layout == "C", "SIMD needs a contiguous array"
        return self.context.make_array(array.type)(self.context, self.builder, array.value)

    def address(self, array: _Operand, index: _Operand, kind: Any) -> Any:
        """Of `array.flat[index]`, as a pointer to `kind`."""
        address = self.builder.gep(self.array(array).data, [self.cast(index, types.intp)])
        return self.builder.bitcast(address, kind.as_pointer())


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        return emit(_Code(context, builder, call.return_type), *map(_Operand, call.args, values))

    return lower


def _operation(result_type: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes `emit(code, *operands)` a function for compiled code. `result_type` takes the operands' types."""

    def define(emit: Callable[..., Any]) -> Any:
        @wraps(emit)
        def typed(_: Any, *operands: Any) -> Any:
            result = result_type(*operands)
            return None if result is None else (result(*operands), _lowering(emit))

        return intrinsic(prefer_literal=True)(typed)

    return define


def _define_operator(function: Callable[..., Any], emit: Callable[..., Any], gives_mask: bool) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: Any, _: Any) -> Any:
            if vector := _common_vector(*arguments):
                return signature(Vector(types.boolean, vector.lanes) if gives_mask else vector, *arguments)
            return None

    infer_global(function)(Template)
    pairs = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)
    for operands in [(Vector,)] if function in (operator.invert, operator.neg) else pairs:
        lower_builtin(function, *operands)(_lowering(emit))


def _instruction(unsigned: str, signed: str, floating: str, code: _Code, *operands: _Operand) -> Any:
    name = floating if code.result.is_float else signed if code.result.is_signed else unsigned
    return getattr(code.builder, name)(*code.vectors(*operands))


def _compare(symbol: str, code: _Code, left: _Operand, right: _Operand) -> Any:
    vector = _common_vector(left.type, right.type)
    name = "fcmp_ordered" if vector.is_float else "icmp_signed" if vector.is_signed else "icmp_unsigned"
    return getattr(code.builder, name)(symbol, *code.vectors(left, right))


for _name, _instructions in {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "truediv": ("", "", "fdiv"),
    "and": ("and_", "and_", ""),
    "or": ("or_", "or_", ""),
    "xor": ("xor", "xor", ""),
    "lshift": ("shl", "shl", ""),
    "rshift": ("lshr", "ashr", ""),
}.items():
    _define_operator(getattr(operator, f"__{_name}__"), partial(_instruction, *_instructions), False)
    _define_operator(getattr(operator, f"__i{_name}__"), partial(_instruction, *_instructions), False)
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define_operator(getattr(operator, _name), partial(_compare, _symbol), gives_mask=True)
_define_operator(operator.invert, partial(_instruction, "not_", "not_", ""), False)
_define_operator(operator.neg, partial(_instruction, "neg", "neg", "fneg"), False)


@_operation(lambda array, _, lanes: _vector(array.dtype, lanes))
def load(code: _Code, array: _Operand, index: _Operand, lanes: _Operand) -> Any:
    """`array.flat[index : index + lanes]`, at any alignment."""
    return code.builder.load(code.address(array, index, code.kind), align=1)


@_operation(lambda *_: types.void)
def store(code: _Code, array: _Operand, index: _Operand, vector: _Operand) -> None:
    """Write the vector's bytes from `array.flat[index]` on."""
    code.builder.store(vector.value, code.address(array, index, vector.value.type), align=1)


def _whole_or_masked(builder: Any, lanes: int, count: Any) -> Any:
    """Masked access is slow outside AVX-512, so it is kept for the vectors that need it."""
    return builder.if_else(builder.icmp_signed(">=", count, _I64(lanes)), likely=True)


def _mask(builder: Any, bits: Any, lanes: int) -> Any:
    return builder.bitcast(builder.trunc(bits, ir.IntType(lanes)), ir.VectorType(ir.IntType(1), lanes))


def _first_lanes(builder: Any, lanes: int, count: Any) -> Any:
    return _mask(builder, builder.sub(builder.shl(_I64(1), count), _I64(1)), lanes)


@_operation(lambda array, _, lanes: _vector(array.dtype, lanes))
def load_within(code: _Code, array: _Operand, index: _Operand, lanes: _Operand) -> Any:
    """`load` of up to 64 lanes that may pass the array's end, where it gives zeros."""
    builder, kind, address = code.builder, code.kind, code.address(array, index, code.kind)
    result, count = cgutils.alloca_once(builder, kind), builder.sub(code.array(array).nitems, index.value)
    with _whole_or_masked(builder, kind.count, count) as (whole, masked):
        with whole:
            builder.store(builder.load(address, align=1), result)
        with masked:
            name, mask = f"llvm.masked.load.{code.result.suffix}.p0", _first_lanes(builder, kind.count, count)
            builder.store(code.call(name, kind, address, _I32(1), mask, kind(None)), result)
    return builder.load(result)


@_operation(lambda *_: types.void)
def store_first(code: _Code, array: _Operand, index: _Operand, vector: _Operand, count: _Operand) -> None:
    """`store` of no more than the first `count` of up to 64 lanes."""
    address, name = (
        code.address(array, index, vector.value.type),
        f"llvm.masked.store.{vector.type.suffix}.p0",
    )
    with _whole_or_masked(code.builder, vector.type.lanes, count.value) as (whole, masked):
        with whole:
            code.builder.store(vector.value, address, align=1)
        with masked:
            mask = _first_lanes(code.builder, vector.type.lanes, count.value)
            code.call(name, ir.VoidType(), vector.value, address, _I32(1), mask)


@_operation(lambda *_: types.void)
def prefetch(code: _Code, array: _Operand, index: _Operand) -> None:
    """Start fetching `array.flat[index]` into the cache. The index may lie outside the array."""
    address = code.address(array, index, ir.IntType(8))
    code.call("llvm.prefetch.p0", ir.VoidType(), address, _I32(0), _I32(3), _I32(1))


@_operation(lambda array, indices: Vector(array.dtype, indices.lanes))
def gather(code: _Code, array: _Operand, indices: _Operand) -> Any:
    """`array.flat[indices]`."""
    builder, result = code.builder, ir.Constant(code.kind, ir.Undefined)
    for lane in map(_I32, range(code.kind.count)):
        index = _Operand(indices.type.dtype, builder.extract_element(indices.value, lane))
        value = builder.load(code.address(array, index, code.kind.element))
        result = builder.insert_element(result, value, lane)
    return result


@_operation(lambda value, lanes: _vector(unliteral(value), lanes))
def splat(code: _Code, value: _Operand, lanes: _Operand) -> Any:
    """`value` in every lane. Its type is the lanes' type: write `splat(np.int16(0), 32)`."""
    return code.repeated(value, code.result)


@_operation(lambda dtype, lanes: _vector(dtype.instance_type, lanes))
def iota(code: _Code, dtype: _Operand, lanes: _Operand) -> Any:
    """0, 1, 2 and so on."""
    return code.kind(list(range(code.kind.count)))


@_operation(lambda vector, _: vector.dtype)
def lane(code: _Code, vector: _Operand, index: _Operand) -> Any:
    """One lane, as a scalar."""
    return code.builder.extract_element(vector.value, index.value)


@_operation(lambda _, *values: _common_vector(*values))
def select(code: _Code, mask: _Operand, chosen: _Operand, otherwise: _Operand) -> Any:
    """`np.where`. One of the two values may be a scalar."""
    return code.builder.select(mask.value, *code.vectors(chosen, otherwise))


@_operation(_common_vector)
def minimum(code: _Code, left: _Operand, right: _Operand) -> Any:
    return code.builder.select(_compare("<", code, left, right), *code.vectors(left, right))


@_operation(_common_vector)
def maximum(code: _Code, left: _Operand, right: _Operand) -> Any:
    return code.builder.select(_compare(">", code, left, right), *code.vectors(left, right))


@_operation(_common_vector)
def absolute(code: _Code, vector: _Operand) -> Any:
    """Of signed integers."""
    return code.call(f"llvm.abs.{vector.type.suffix}", code.kind, vector.value, cgutils.false_bit)


@_operation(_common_vector)
def sqrt(code: _Code, vector: _Operand) -> Any:
    return code.call(f"llvm.sqrt.{vector.type.suffix}", code.kind, vector.value)


@_operation(lambda vector, dtype: Vector(dtype.instance_type, vector.lanes))
def convert(code: _Code, vector: _Operand, dtype: _Operand) -> Any:
    """`astype`: widen, narrow by dropping high bits, or go between integers and floats. True becomes 1."""
    source, result = vector.type, code.result
    widens = result.dtype.bitwidth > getattr(source.dtype, "bitwidth", 1)
    if source.is_float and result.is_float:
        instruction = "fpext" if widens else "fptrunc"
    elif source.is_float:
        instruction = "fptosi" if result.is_signed else "fptoui"
    elif result.is_float:
        instruction = "sitofp" if source.is_signed else "uitofp"
    else:
        instruction = "trunc" if not widens else "sext" if source.is_signed else "zext"
    return getattr(code.builder, instruction)(vector.value, code.kind)


def _viewed(vector: Vector, dtype: Any) -> Vector:
    return Vector(dtype, vector.lanes * vector.dtype.bitwidth // dtype.bitwidth)


@_operation(lambda vector, dtype: _viewed(vector, dtype.instance_type))
def bitcast(code: _Code, vector: _Operand, dtype: _Operand) -> Any:
    """`view`: the same bits as lanes of another type."""
    return code.builder.bitcast(vector.value, code.kind)


def shuffle(order: Any) -> Any:
    """Make `f(first, second)`, which gives the lanes `order` of two vectors put end to end.

    Call this at module level: `even_lanes = shuffle(range(0, 32, 2))`.
    """
    order = [int(index) for index in order]
    define = _operation(lambda first, _: Vector(first.dtype, len(order)))
    return define(lambda code, first, second: code.shuffled(first.value, second.value, order))


@_operation(lambda vector: vector.dtype)
def sum_lanes(code: _Code, vector: _Operand) -> Any:
    """The sum of integer lanes, in their own width. One of floats would depend on its order."""
    return code.call(f"llvm.vector.reduce.add.{vector.type.suffix}", code.kind, vector.value)


@_operation(lambda vector: vector.dtype)
def min_lanes(code: _Code, vector: _Operand) -> Any:
    """Of integer lanes."""
    name = "smin" if vector.type.is_signed else "umin"
    return code.call(f"llvm.vector.reduce.{name}.{vector.type.suffix}", code.kind, vector.value)


@_operation(lambda _: types.int64)
def to_bits(code: _Code, mask: _Operand) -> Any:
    """A mask of up to 64 lanes as an int64, lane 0 in the lowest bit."""
    return code.builder.zext(code.builder.bitcast(mask.value, ir.IntType(mask.type.lanes)), _I64)


@_operation(lambda _, lanes: _vector(types.boolean, lanes))
def from_bits(code: _Code, bits: _Operand, lanes: _Operand) -> Any:
    """The mask that `to_bits` turns into `bits`."""
    return _mask(code.builder, code.cast(bits, types.int64), code.kind.count)


@_operation(unliteral)
def count_ones(code: _Code, bits: _Operand) -> Any:
    """The set bits of an integer, or of each lane."""
    suffix = bits.type.suffix if isinstance(bits.type, Vector) else f"i{bits.type.bitwidth}"
    return code.call(f"llvm.ctpop.{suffix}", code.kind, bits.value)


@_operation(unliteral)
def lowest_bit(code: _Code, bits: _Operand) -> Any:
    """The index of the lowest set bit of an integer that is not 0."""
    return code.builder.cttz(bits.value, cgutils.true_bit)


def _bytes(value: Any) -> int:
    return int(value.type.count * value.type.element.width // 8)


def _by_halves(code: _Code, emit: Any, *values: Any) -> Any:
    def halves(value: Any) -> list[Any]:
        half = value.type.count // 2
        return [code.shuffled(value, value, range(first, first + half)) for first in (0, half)]

    low, high = (emit(code, *parts) for parts in zip(*map(halves, values), strict=True))
    return code.shuffled(low, high, range(2 * low.type.count))


def _pairs(code: _Code, x: Any, y: Any) -> Any:
    """Into lanes of twice the width. Where they are bytes, those of `x` are from 0 to 127."""
    builder, lanes, wide = code.builder, x.type.count, ir.IntType(2 * x.type.element.width)
    if _bytes(x) > REGISTER_BYTES:
        return _by_halves(code, _pairs, x, y)
    if name := (_BYTE_PAIRS if wide.width == 16 else _PAIRS).get(_bytes(x)):
        return code.call(f"llvm.x86.{name}", ir.VectorType(wide, lanes // 2), x, y)
    products = builder.mul(*(builder.sext(value, ir.VectorType(wide, lanes)) for value in (x, y)))
    return builder.add(*(code.shuffled(products, products, range(odd, lanes, 2)) for odd in (0, 1)))


def _added(code: _Code, sums: Any, x: Any, y: Any) -> Any:
    """`sums` plus the products within each 32 bits of `x` and `y`."""
    if _bytes(x) > REGISTER_BYTES:
        return _by_halves(code, _added, sums, x, y)
    if not HAS_VNNI:
        return code.builder.add(sums, _pairs(code, x, y))
    # Given its intrinsic, LLVM would split vpdpwssd in two for Intel's processors, at half the speed.
    prefix, register = ("", "v") if REGISTER_BYTES == 64 else ("{vex} ", "x")
    text = f"{prefix}{'vpdpbusd' if x.type.element.width == 8 else 'vpdpwssd'} $3, $2, $0"
    kind = ir.FunctionType(sums.type, [sums.type, x.type, y.type])
    return code.builder.asm(kind, text, f"={register},0,{register},{register}", [sums, x, y], False)


def _word_beside(code: _Code, word: _Operand, weights: _Operand) -> Any:
    """The int32 `word` repeated, and read as lanes of `weights`."""
    return code.builder.bitcast(code.repeated(word, _viewed(weights.type, types.int32)), weights.value.type)


@_operation(lambda left, _: _viewed(left, types.int32))
def dot_pairs(code: _Code, left: _Operand, right: _Operand) -> Any:
    """`left[0::2] * right[0::2] + left[1::2] * right[1::2]`, from int16 to int32."""
    assert left.type == right.type and left.type.dtype == types.int16
    return _pairs(code, left.value, right.value)


@_operation(lambda sums, *_: sums)
def dot_words(code: _Code, sums: _Operand, word: _Operand, weights: _Operand) -> Any:
    """int32 `sums` plus each 32 bits of `weights` times the int32 `word`, which is read as their type.

    That is two int16 or, with VNNI, four int8 of which the word's are from 0 to 127.
    """
    assert sums.type == _viewed(weights.type, types.int32) and _bytes(sums.value) % REGISTER_BYTES == 0
    assert HAS_VNNI or weights.type.dtype == types.int16
    return _added(code, sums.value, _word_beside(code, word, weights), weights.value)


@_operation(lambda sums, *_: sums)
def dot_bytes(code: _Code, sums: _Operand, word: _Operand, weights: _Operand) -> Any:
    """As `dot_words` of int8 on any processor, but each of the int16 `sums` takes only two products."""
    assert weights.type.dtype == types.int8 and sums.type == _viewed(weights.type, types.int16)
    return code.builder.add(sums.value, _pairs(code, _word_beside(code, word, weights), weights.value))
