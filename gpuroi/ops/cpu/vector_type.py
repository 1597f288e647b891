"""A Numba type for LLVM's fixed-width vectors, its operators, and the means to define `simd`'s functions."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import intrinsic, lower_builtin, models, register_model


class Vector(types.Type):
    """`lanes` values of one type. A vector of booleans is a mask."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)

    @property
    def is_signed(self) -> bool:
        return bool(getattr(self.dtype, "signed", False))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def operation(define: Callable[..., Any]) -> Any:
    """A function that compiled code calls, and that emits its own LLVM instructions."""
    return intrinsic(prefer_literal=True)(define)


def typed(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """A signature and its code; `emit(context, builder, *values)`."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


def shuffled(builder: Any, first: Any, second: Any, order: Any) -> Any:
    lanes = [ir.IntType(32)(lane) for lane in order]
    return builder.shuffle_vector(
        first, second, ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    )


def as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    """`value` itself, or a scalar converted to the lanes' type and repeated."""
    if isinstance(given, Vector):
        return value
    empty = ir.Constant(context.get_value_type(vector), ir.Undefined)
    first = builder.insert_element(
        empty, context.cast(builder, value, given, vector.dtype), ir.IntType(32)(0)
    )
    return shuffled(builder, first, empty, [0] * vector.lanes)


def common_vector(*operands: Any) -> Vector | None:
    """The one vector type among `operands`, if all the others are scalars."""
    vectors = {operand for operand in operands if isinstance(operand, Vector)}
    allowed = all(isinstance(operand, Vector | types.Number | types.Boolean) for operand in operands)
    return vectors.pop() if allowed and len(vectors) == 1 else None


def compare(builder: Any, vector: Vector, symbol: str, left: Any, right: Any) -> Any:
    if vector.is_float:
        return builder.fcmp_ordered(symbol, left, right)
    return (builder.icmp_signed if vector.is_signed else builder.icmp_unsigned)(symbol, left, right)


def _define(function: Callable[..., Any], emit: Callable[..., Any], gives_mask: bool = False) -> None:
    class Template(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: Any, _: Any) -> Any:
            if vector := common_vector(*arguments):
                return signature(Vector(types.boolean, vector.lanes) if gives_mask else vector, *arguments)
            return None

    def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
        vector = common_vector(*call.args)
        assert vector
        pairs = zip(values, call.args, strict=True)
        return emit(builder, vector, *(as_vector(context, builder, *pair, vector) for pair in pairs))

    infer_global(function)(Template)
    if function in (operator.invert, operator.neg):
        lower_builtin(function, Vector)(lower)
        return
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *operands)(lower)


def _instruction(unsigned: str, signed: str, floating: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Vector, *values: Any) -> Any:
        return getattr(builder, floating if vector.is_float else signed if vector.is_signed else unsigned)(
            *values
        )

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, vector, *values: compare(builder, vector, symbol, *values)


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
    _define(getattr(operator, f"__{_name}__"), _instruction(*_instructions))
    _define(getattr(operator, f"__i{_name}__"), _instruction(*_instructions))
for _name, _symbol in {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}.items():
    _define(getattr(operator, _name), _comparison(_symbol), gives_mask=True)
_define(operator.invert, _instruction("not_", "not_", ""))
_define(operator.neg, _instruction("neg", "neg", "fneg"))
