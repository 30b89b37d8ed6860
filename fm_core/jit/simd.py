"""Explicit float32 vectors for Numba. This is the only file that touches LLVM.

A `Lanes` value is one LLVM vector, which LLVM lowers to whatever the processor has. It takes
`+`, `-`, `*` and `/` with another vector or a number. Positions count items from an array's start,
whatever its shape.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

from fm_core.jit.compiler import INLINED

# Callers do not pass an intrinsic's first parameter, which its annotations cannot say.
intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic

LINE = 16  # float32 values in a cache line
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


def padded(count: int, width: int = LINE) -> int:
    return -(-count // width) * width


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32 zeros on cache lines of their own: no vector straddles two, no thread shares one."""
    size = math.prod(shape)
    memory = np.zeros(padded(size) + LINE, np.float32)
    skip = -memory.ctypes.data % (4 * LINE) // 4
    return memory[skip : skip + size].reshape(shape)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), to.as_pointer())


def _call(builder: Any, name: str, returns: Any, args: list[Any], **flags: Any) -> Any:
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    if isinstance(kind, Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.VectorType(_FLOAT, width)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)([0] * width))


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    kind = Vector(width.literal_value)
    return kind(width), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, position: Any, width: Any) -> Any:
    kind = Vector(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = context.get_value_type(kind)
        address = _pointer(context, builder, signature, args, vector)
        return builder.load(address, align=4, typ=vector)

    return kind(array, types.intp, width), emit


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector, or one number as float32."""
    kind = value if isinstance(value, Vector) else types.float32

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, types.intp, kind), emit


@intrinsic
def item(_: Any, array: Any, position: Any) -> Any:
    """Read one float32."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args, _FLOAT), typ=_FLOAT)

    return types.float32(array, types.intp), emit


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching a cache line. A position outside the array is harmless."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _pointer(context, builder, signature, args, _FLOAT)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), emit


@intrinsic
def word(_: Any, array: Any, position: Any) -> Any:
    """Read eight bytes of a byte array as one little-endian integer."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.IntType(64)
        return builder.load(_pointer(context, builder, signature, args, kind), align=1, typ=kind)

    return types.uint64(array, types.intp), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of a vector's lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(-0.0), args[0]], fastmath=("reassoc", "nsz"))

    return types.float32(value), emit


@intrinsic
def clamp(_: Any, value: Any, limit: Any) -> Any:
    """Each lane held between -limit and limit."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        high = _as_vector(context, builder, args[1], limit, value.width)
        low = builder.fneg(high)
        capped = builder.select(builder.fcmp_ordered(">", args[0], high), high, args[0])
        return builder.select(builder.fcmp_ordered("<", capped, low), low, capped)

    return value(value, limit), emit


@intrinsic
def pair(_: Any, first: Any, second: Any) -> Any:
    """Two numbers as one vector."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(ir.VectorType(_FLOAT, 2)(None), args[0], _INT(0))
        return builder.insert_element(vector, args[1], _INT(1))

    return Vector(2)(types.float32, types.float32), emit


@intrinsic
def lane_of(_: Any, value: Any, index: Any) -> Any:
    return types.float32(value, types.intp), lambda _, builder, __, args: builder.extract_element(
        *args
    )


@intrinsic
def root(_: Any, value: Any) -> Any:
    """Each lane's square root."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{value.width}f32", args[0].type, [args[0]])

    return value(value), emit


@intrinsic
def rough_inverse_root(_: Any, value: Any) -> Any:
    """1 / sqrt of each lane to within 3.5%, by halving the exponent: two integer instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        whole = ir.VectorType(_INT, value.width)
        halved = builder.lshr(builder.bitcast(args[0], whole), whole(1))
        return builder.bitcast(builder.sub(whole(0x5F37642F), halved), args[0].type)

    return value(value), emit


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Vector) else right

        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vectors = (
                _as_vector(context, builder, value, given, kind.width)
                for value, given in zip(args, signature.args, strict=True)
            )
            return getattr(builder, instruction)(*vectors, flags=("contract", "nsz"))

        return kind(left, right), emit

    @overload(python_operator, jit_options=INLINED, strict=False)
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


for _operators, _instruction in (
    ((operator.add, operator.iadd), "fadd"),
    ((operator.sub, operator.isub), "fsub"),
    ((operator.mul,), "fmul"),
    ((operator.truediv,), "fdiv"),
):
    for _operator in _operators:
        _define(_operator, _instruction)
