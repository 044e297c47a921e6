"""Products of a block's rows, dense or sparse, with narrow dense tables. The table sets the precision."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from scipy import sparse

from wsvd_cli.engine.jit import intrinsic, kernel
from wsvd_cli.engine.source import Array, Rows

# Sparse products take a table in strips of this many bytes a row, so that a strip stays in the cache.
_STRIP_BYTES = 128
_PARTIAL_SUMS = 8  # so that an addition need not wait for the one before


def times(rows: Rows, table: Array) -> Array:
    """rows @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False) @ table
    return _by_strips(_gather, rows, table, rows.shape[0], spare=_PARTIAL_SUMS)


def transposed_times(rows: Rows, table: Array) -> Array:
    """rows.T @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False).T @ table
    return _by_strips(_scatter, rows, table, rows.shape[1])


def weigh_stored(
    values: sparse.csr_array, weighed: Array, variance: Array, sigma2: Array
) -> tuple[Array, Array]:
    """z = weighed / (s² + σ²) for each stored entry, and Σ_i z_ij x_ij for each column."""
    x, weighed, variance = (_plain(part, sigma2.dtype) for part in (values.data, weighed, variance))
    result, totals = np.empty_like(x), np.zeros(values.shape[1])
    _weigh(_columns(values), x, weighed, variance, _plain(sigma2, sigma2.dtype), result, totals)
    return result, totals


def grouped_times(matrices: Array, group: Array, vectors: Array) -> Array:
    """matrices[group[i]] @ vectors[i] for each i. The matrices are symmetric, and not packed."""
    out = np.zeros_like(vectors)
    _grouped_times(matrices, group, vectors, out)
    return out


def _plain(array: Array, dtype: Any) -> Array:
    """Contiguous and writable, so that each kernel is compiled once for each precision."""
    return np.require(array, dtype, ["C", "W"])


def _columns(rows: sparse.csr_array) -> Array:
    return _plain(rows.indices, np.int32).view(np.uint32)


def _by_strips(product: Any, rows: sparse.csr_array, table: Array, n_out: int, spare: int = 0) -> Array:
    offsets, values = _plain(rows.indptr, np.int64), _plain(rows.data, table.dtype)
    columns, width = _columns(rows), _STRIP_BYTES // table.itemsize
    out = np.empty((n_out, table.shape[1]), table.dtype)
    strip, result = _strip(len(table), table.dtype), _strip(n_out + spare, table.dtype)
    for first in range(0, table.shape[1], width):
        part = table[:, first : first + width]
        strip[:, : part.shape[1]] = part
        result[:] = 0
        product(offsets, columns, values, strip, result)
        out[:, first : first + width] = result[:n_out, : part.shape[1]]
    return out


def _strip(n_rows: int, dtype: np.dtype) -> Array:
    """Zeros, with each row on whole cache lines."""
    memory = np.zeros((n_rows + 1) * _STRIP_BYTES, np.uint8)
    start = -memory.ctypes.data % _STRIP_BYTES
    return (
        memory[start : start + n_rows * _STRIP_BYTES].view(dtype).reshape(-1, _STRIP_BYTES // dtype.itemsize)
    )


@intrinsic
def _add_row(_: Any, target: Any, to: Any, factor: Any, source: Any, row: Any) -> Any:
    """target[to] += factor · source[row] for two strips, as one vector operation.

    Written as a loop, a row this short takes longer to set up than to add.
    """

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        width = _STRIP_BYTES * 8 // target.dtype.bitwidth
        vector, size = ir.VectorType(args[2].type, width), target.dtype.bitwidth // 8

        def address(array: int, index: int) -> Any:
            data = context.make_array(signature.args[array])(context, builder, args[array]).data
            return builder.gep(builder.bitcast(data, vector.as_pointer()), [args[index]])

        first = builder.insert_element(vector(ir.Undefined), args[2], ir.IntType(32)(0))
        factors = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), width)(None))
        product = builder.fmul(factors, builder.load(address(3, 4), align=size), flags=["contract"])
        total = builder.fadd(builder.load(address(0, 1), align=size), product, flags=["contract"])
        builder.store(total, address(0, 1), align=size)
        return context.get_dummy_value()

    return types.void(target, types.intp, target.dtype, source, types.intp), generate


@kernel
def _gather(offsets: Array, columns: Array, values: Array, table: Array, out: Array) -> None:
    """The partial sums are the rows of `out` after the last of the result."""
    n_rows = len(offsets) - 1
    for row in range(n_rows):
        for at in range(offsets[row], offsets[row + 1]):
            place = np.uint64(at)
            _add_row(out, n_rows + (at & (_PARTIAL_SUMS - 1)), values[place], table, columns[place])
        for part in range(n_rows, n_rows + _PARTIAL_SUMS):
            _add_row(out, row, 1.0, out, part)
            _add_row(out, part, -1.0, out, part)


@kernel
def _scatter(offsets: Array, columns: Array, values: Array, table: Array, out: Array) -> None:
    for row in range(len(table)):
        for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            _add_row(out, columns[at], values[at], table, row)


@kernel
def _weigh(
    columns: Array, x: Array, weighed: Array, variance: Array, sigma2: Array, result: Array, totals: Array
) -> None:
    for at in range(len(x)):
        result[at] = weighed[at] / (variance[at] + sigma2[columns[at]])
    for at in range(len(x)):
        totals[columns[at]] += result[at] * x[at]


@kernel
def _grouped_times(matrices: Array, group: Array, vectors: Array, out: Array) -> None:
    for row in range(len(vectors)):
        matrix = matrices[group[row]]
        for i in range(vectors.shape[1]):
            value = vectors[row, i]
            for j in range(vectors.shape[1]):
                out[row, j] += value * matrix[i, j]


@kernel
def add_outer(packed: Array, group: Array, vectors: Array) -> None:
    """Add the packed outer product of vectors[i] with itself to packed[group[i]], for each i."""
    for row in range(len(vectors)):
        total = packed[group[row]]
        for i in range(vectors.shape[1]):
            first, value = np.uint64(i * (i + 1) // 2), vectors[row, i]
            for j in range(np.uint64(i + 1)):
                total[first + j] += value * vectors[row, j]
