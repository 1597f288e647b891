"""Defining a function that compiled code calls and that emits its own LLVM instructions."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic


def operation(define: Callable[..., Any]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def typed(result: Any, arguments: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """A signature and its code; `emit(context, builder, *values)`."""
    return result(*arguments), lambda context, builder, _, values: emit(context, builder, *values)


def call(builder: Any, name: str, result: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)
