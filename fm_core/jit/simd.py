"""Explicit float32 SIMD vectors for Numba kernels. This is the only module that emits LLVM IR.

A `Vector` is one LLVM vector, which LLVM lowers to the instructions that the processor has. Each of
its elements is a lane. Vectors support `+`, `-`, `*` and `/` with another vector or a number.

The functions marked `@intrinsic` can be called only from kernels, and without their first
parameter, which is Numba's typing context. A `position` counts elements from the start of an array,
whatever its shape. A `width` is a number of lanes, and must be a compile-time constant.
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

intrinsic: Callable[..., Callable[..., Any]] = extending.intrinsic
"""Numba's decorator, typed so that mypy accepts calls that omit the first parameter."""

LINE = 16
"""The number of float32 values in a cache line, which is also the usual width of a vector."""
_FLOAT, _INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """The Numba type of a vector with `width` float32 lanes."""

    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Vector{width}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    """Tells Numba to represent a `Vector` as an LLVM vector."""

    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(_FLOAT, kind.width))


def padded(count: int, width: int = LINE) -> int:
    """Round `count` up to a multiple of `width`."""
    return -(-count // width) * width


def aligned_zeros(*shape: int) -> np.ndarray:
    """Allocate float32 zeros on cache lines of their own.

    No vector then straddles two cache lines, and threads that use separate arrays avoid false
    sharing.
    """
    size = math.prod(shape)
    memory = np.zeros(padded(size) + LINE, np.float32)
    skip = -memory.ctypes.data % (4 * LINE) // 4
    return memory[skip : skip + size].reshape(shape)


def _pointer(context: Any, builder: Any, signature: Any, args: Any, to: Any) -> Any:
    """Emit the address of `args[0][args[1]]`, as a pointer to the LLVM type `to`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), to.as_pointer())


def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit a read of the signature's return type, aligned only as the array's elements are."""
    kind = context.get_value_type(signature.return_type)
    align = signature.args[0].dtype.bitwidth // 8
    return builder.load(_pointer(context, builder, signature, args, kind), align=align, typ=kind)


def _call(builder: Any, name: str, returns: Any, args: list[Any], **flags: Any) -> Any:
    """Emit a call to the LLVM intrinsic of that name."""
    kind = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args, **flags)


def _broadcast(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """Emit a vector with the number `value` in every lane. A vector is returned as it is."""
    if isinstance(kind, Vector):
        return value
    number = context.cast(builder, value, kind, types.float32)
    first = builder.insert_element(ir.VectorType(_FLOAT, width)(None), number, _INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT, width)([0] * width))


@intrinsic(prefer_literal=True)
def zeros(_: Any, width: Any) -> Any:
    """Return a vector of zeros."""
    kind = Vector(width.literal_value)
    return kind(width), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, position: Any, width: Any) -> Any:
    """Read `width` consecutive float32 values as a vector."""
    return Vector(width.literal_value)(array, types.intp, width), _load


@intrinsic
def store(_: Any, array: Any, position: Any, value: Any) -> Any:
    """Write a vector, or one number as float32, into `array`."""
    kind = value if isinstance(value, Vector) else types.float32

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args, args[2].type), align=4)

    return types.void(array, types.intp, kind), codegen


@intrinsic
def item(_: Any, array: Any, position: Any) -> Any:
    """Read one float32."""
    return types.float32(array, types.intp), _load


@intrinsic
def prefetch(_: Any, array: Any, position: Any) -> Any:
    """Start fetching a cache line. A position outside the array is harmless."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _pointer(context, builder, signature, args, _FLOAT)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, _INT(0), _INT(3), _INT(1)])

    return types.void(array, types.intp), codegen


@intrinsic
def load_u64(_: Any, array: Any, position: Any) -> Any:
    """Read eight bytes of a byte array as one little-endian integer."""
    return types.uint64(array, types.intp), _load


@intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    """Count the zero bits below the lowest one bit of a uint64."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.false_bit)

    return types.intp(types.uint64), codegen


@intrinsic
def reduce_sum(_: Any, value: Any) -> Any:
    """Return the sum of a vector's lanes, added in any order."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{value.width}f32"
        return _call(builder, name, _FLOAT, [_FLOAT(-0.0), args[0]], fastmath=("reassoc", "nsz"))

    return types.float32(value), codegen


@intrinsic
def clamp(_: Any, value: Any, limit: Any) -> Any:
    """Clip each lane to the range from `-limit` to `limit`."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        high = _broadcast(context, builder, args[1], limit, value.width)
        low = builder.fneg(high)
        capped = builder.select(builder.fcmp_ordered(">", args[0], high), high, args[0])
        return builder.select(builder.fcmp_ordered("<", capped, low), low, capped)

    return value(value, limit), codegen


@intrinsic
def pair(_: Any, first: Any, second: Any) -> Any:
    """Pack two numbers into a vector of two lanes."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = builder.insert_element(ir.VectorType(_FLOAT, 2)(None), args[0], _INT(0))
        return builder.insert_element(vector, args[1], _INT(1))

    return Vector(2)(types.float32, types.float32), codegen


@intrinsic
def extract_lane(_: Any, value: Any, index: Any) -> Any:
    """Return one lane of a vector."""
    signature = types.float32(value, types.intp)
    return signature, lambda context, builder, _, args: builder.extract_element(*args)


@intrinsic
def sqrt(_: Any, value: Any) -> Any:
    """Return the square root of each lane."""

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{value.width}f32", args[0].type, [args[0]])

    return value(value), codegen


@intrinsic
def approx_rsqrt(_: Any, value: Any) -> Any:
    """Approximate 1 / sqrt(x) in each lane, to within 3.5%.

    This is the "fast inverse square root" without its Newton step. It takes two integer
    instructions.
    """

    def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        integers = ir.VectorType(_INT, value.width)
        halved = builder.lshr(builder.bitcast(args[0], integers), integers(1))
        return builder.bitcast(builder.sub(integers(0x5F37642F), halved), args[0].type)

    return value(value), codegen


def _overload_operator(python_operator: Any, instruction: str) -> None:
    """Compile a Python operator on vectors to one LLVM instruction."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        kind = left if isinstance(left, Vector) else right

        def codegen(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            vectors = (
                _broadcast(context, builder, value, given, kind.width)
                for value, given in zip(args, signature.args, strict=True)
            )
            return getattr(builder, instruction)(*vectors, flags=("contract", "nsz"))

        return kind(left, right), codegen

    @overload(python_operator, jit_options=INLINED, strict=False)
    def select(left: Any, right: Any) -> Any:
        if isinstance(left, Vector) or isinstance(right, Vector):
            return lambda left, right: apply(left, right)
        return None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.iadd, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.isub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")
