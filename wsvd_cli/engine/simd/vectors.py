"""Short vectors that kernels hold in registers, for loops that the compiler vectorises badly or not at all.

A vector takes as many of the processor's registers as it needs, so the same code serves any processor.
Arithmetic, `min` and `max` work lane by lane, and a plain number stands for itself in every lane.
Positions count through a contiguous array as if it were flat, and are not checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from wsvd_cli.engine.jit import intrinsic
from wsvd_cli.engine.source import Array

CACHE_LINE = 64  # bytes


def aligned(*shape: int, dtype: Any = np.float32) -> Array:
    """Zeros that start on a cache line, so that no vector has to span two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    spare = np.zeros(size + CACHE_LINE, np.uint8)
    return spare[-spare.ctypes.data % CACHE_LINE :][:size].view(dtype).reshape(shape)


def to_panels(matrix: Array, lanes: int, dtype: Any = np.float32) -> Array:
    """A matrix's columns, `lanes` at a time, as panels × rows × lanes. Zeros fill up the last panel."""
    (height, width), whole = matrix.shape, matrix.shape[1] // lanes
    panels = aligned(-(-width // lanes), height, lanes, dtype=dtype)
    panels[:whole] = matrix[:, : whole * lanes].reshape(height, whole, lanes).swapaxes(0, 1)
    panels[whole:, :, : width % lanes] = matrix[:, whole * lanes :]
    return panels


def from_panels(panels: Array, width: int) -> Array:
    """The reverse of `to_panels`."""
    count, height, lanes = panels.shape
    return panels.swapaxes(0, 1).reshape(height, count * lanes)[:, :width]


class Vector(types.Type):
    """The numba type of a vector."""

    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}, {count})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.dtype].get_value_type(), kind.count))


@intrinsic
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """`count` values from position `at`. `count` must be a constant, and a power of two."""
    kind = Vector(array.dtype, count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, kind), align=4)

    return kind(array, types.intp, count), generate


@intrinsic
def store(_: Any, array: Any, at: Any, values: Any) -> Any:
    """The reverse of `load`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args, values), align=4)
        return context.get_dummy_value()

    return types.void(array, types.intp, Vector(array.dtype, values.count)), generate


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring a position into the cache. It may lie beyond the array."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, types.int8)
        values = [address, *map(cgutils.int32_t, (0, 3, 1))]  # to be read, soon, as data
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), values)
        return context.get_dummy_value()

    return types.void(array, types.intp), generate


@intrinsic
def zeros(_: Any, array: Any, count: Any) -> Any:
    """`count` zeros of the array's dtype."""
    kind = Vector(array.dtype, count.literal_value)
    return kind(array, count), lambda context, *_: context.get_value_type(kind)(None)


@intrinsic
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            picks = (ir.VectorType(cgutils.int32_t, half)(list(range(at, at + half))) for at in (0, half))
            vector = builder.fadd(*(builder.shuffle_vector(vector, vector, pick) for pick in picks))
        return builder.extract_element(vector, cgutils.int32_t(0))

    return values.dtype(values), generate


@intrinsic
def inverse_root(_: Any, values: Any, least: Any) -> Any:
    """1/√x in the lanes where x is above `least`, and 0 in the others."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, name = args[0].type, f"llvm.sqrt.v{values.count}f{values.dtype.bitwidth}"
        root = builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind]), name), args[:1]
        )
        return builder.select(
            builder.fcmp_ordered(">", *args), builder.fdiv(kind([1] * values.count), root), kind(None)
        )

    return values(values, values), generate


@intrinsic
def recast(_: Any, values: Any, dtype: Any) -> Any:
    """The same bits, read as another dtype of the same size."""
    kind = Vector(dtype.dtype, values.count)
    return kind(values, dtype), _conversion(ir.IRBuilder.bitcast)


@intrinsic
def as_float(_: Any, whole: Any) -> Any:
    """Whole numbers as float32."""
    return Vector(types.float32, whole.count)(whole), _conversion(ir.IRBuilder.sitofp)


def _conversion(convert: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: convert(
        builder, args[0], context.get_value_type(signature.return_type)
    )


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: Any) -> Any:
    data = cgutils.create_struct_proxy(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), context.get_value_type(kind).as_pointer())


def _in_every_lane(builder: Any, value: Any, kind: Vector) -> Any:
    if isinstance(value.type, ir.FloatType):
        value = _hidden(builder, value)
    vector = ir.VectorType(value.type, kind.count)(ir.Undefined)
    vector = builder.insert_element(vector, value, cgutils.int32_t(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(cgutils.int32_t, kind.count)(None))


def _hidden(builder: Any, value: Any) -> Any:
    """A number, passed through empty assembly. If seen to be constant, it is reloaded all through a loop."""
    bits = builder.bitcast(value, cgutils.int32_t)
    call = builder.asm(ir.FunctionType(bits.type, [bits.type]), "", "=r,0", [bits], side_effect=False)
    call.attributes.update(["readnone", "nounwind"])
    return builder.bitcast(call, value.type)


def _define(functions: list[Any], operation: Callable[..., Any]) -> None:
    """Teach numba a function of two vectors, or of a vector and a number."""

    def typer(left: Any, right: Any) -> Any:
        kinds = {kind for kind in (left, right) if isinstance(kind, Vector)}
        if len(kinds) != 1:
            return None
        (kind,) = kinds
        return kind(*(kind if given == kind else kind.dtype for given in (left, right)))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind, pairs = signature.return_type, zip(signature.args, args, strict=True)
        vectors = [value if given == kind else _in_every_lane(builder, value, kind) for given, value in pairs]
        return operation(builder, *vectors)

    for function in functions:
        type_callable(function)(lambda _: typer)
        for pair in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
            lower_builtin(function, *pair)(generate)


def _arithmetic(name: str) -> Callable[..., Any]:
    """Floats may be fused into multiply-adds, but not reordered."""

    def operation(builder: Any, left: Any, right: Any) -> Any:
        if isinstance(left.type.element, ir.IntType):
            return getattr(builder, name)(left, right)
        return getattr(builder, f"f{name}")(left, right, flags=["contract"])

    return operation


def _choice(relation: str) -> Callable[..., Any]:
    """The right side is taken where it stands in `relation` to the left, so a NaN on the left stays."""
    return lambda builder, left, right: builder.select(
        builder.fcmp_ordered(relation, right, left), right, left
    )


_define([operator.add, operator.iadd], _arithmetic("add"))
_define([operator.sub], _arithmetic("sub"))
_define([operator.mul], _arithmetic("mul"))
_define([operator.truediv], _arithmetic("div"))
_define([operator.lshift], ir.IRBuilder.shl)
_define([operator.rshift], ir.IRBuilder.ashr)
_define([min], _choice("<"))
_define([max], _choice(">"))
