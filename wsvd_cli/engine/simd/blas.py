"""BLAS's single-precision matrix product, callable from kernels.

numba's own `np.dot` can neither add to its output nor take a slice of columns without copying it.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from wsvd_cli.engine.jit import intrinsic

# Linked by name, because a kernel that holds a raw address cannot be cached.
_SYMBOL = "wsvd_sgemm"
binding.add_symbol(_SYMBOL, get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))


@intrinsic
def gemm(_: Any, transpose: Any, left: Any, right: Any, keep: Any, out: Any) -> Any:
    """out = keep · out + left @ right, or left.T @ right with `transpose`.

    The arrays are two-dimensional float32 with contiguous rows. `out` and `right` set the sizes.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        int32, byte, real = ir.IntType(32), ir.IntType(8), ir.FloatType()
        a, b, c = (
            cgutils.create_struct_proxy(signature.args[i])(context, builder, args[i]) for i in (1, 2, 4)
        )

        def by_reference(value: Any) -> Any:
            return cgutils.alloca_once_value(builder, value)

        def size(array: Any, axis: int) -> Any:
            return by_reference(builder.trunc(builder.extract_value(array.shape, axis), int32))

        def row_stride(array: Any) -> Any:
            in_bytes = builder.extract_value(array.strides, 0)
            return by_reference(builder.trunc(builder.udiv(in_bytes, in_bytes.type(4)), int32))

        # Fortran reads each array as its transpose, so ask for out.T = right.T @ left.T.
        flag = builder.select(args[0], byte(ord("T")), byte(ord("N")))
        values = [
            *(by_reference(byte(ord("N"))), by_reference(flag), size(c, 1), size(c, 0), size(b, 0)),
            *(by_reference(real(1)), b.data, row_stride(b), a.data, row_stride(a)),
            *(by_reference(args[3]), c.data, row_stride(c)),
        ]
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, _SYMBOL), values)
        return context.get_dummy_value()

    return types.void(types.boolean, left, right, types.float32, out), generate
