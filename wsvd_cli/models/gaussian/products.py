"""Products of a block's rows, dense or sparse, with narrow dense tables. The table sets the precision."""

import numpy as np

from wsvd_cli.engine.jit import kernel
from wsvd_cli.engine.source import Array, Rows


def times(rows: Rows, table: Array) -> Array:
    """rows @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False) @ table
    out = np.zeros((rows.shape[0], table.shape[1]), table.dtype)
    _gather(*_arguments(rows, table), out)
    return out


def transposed_times(rows: Rows, table: Array) -> Array:
    """rows.T @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False).T @ table
    out = np.zeros((rows.shape[1], table.shape[1]), table.dtype)
    _scatter(*_arguments(rows, table), out)
    return out


def column_dots(left: Rows, right: Rows) -> Array:
    """Σ_i left_ij right_ij, for two matrices with the same stored entries."""
    if isinstance(left, np.ndarray):
        return np.einsum("ij,ij->j", left, right)
    return np.bincount(left.indices, left.data * right.data, left.shape[1])


def grouped_times(matrices: Array, group: Array, vectors: Array) -> Array:
    """matrices[group[i]] @ vectors[i] for each i. The matrices are symmetric, and not packed."""
    out = np.zeros_like(vectors)
    _grouped_times(matrices, group, vectors, out)
    return out


def add_outer(packed: Array, group: Array, vectors: Array) -> None:
    """Add the packed outer product of vectors[i] with itself to packed[group[i]], for each i."""
    _add_outer(packed, group, vectors)


def _arguments(rows: Rows, table: Array) -> tuple[Array, ...]:
    assert not isinstance(rows, np.ndarray)
    return (
        np.require(rows.indptr, np.int64, "CW").view(np.uint64),
        np.require(rows.indices, np.int32, "CW").view(np.uint32),
        np.require(rows.data, table.dtype, "CW"),
        np.require(table, requirements="CW"),
    )


@kernel
def _gather(offsets: Array, columns: Array, values: Array, table: Array, out: Array) -> None:
    for row in range(len(out)):
        first, last = np.int64(offsets[row]), np.int64(offsets[row + 1])
        for at in range(first, last - 3, 4):
            a, b, c, d = columns[at], columns[at + 1], columns[at + 2], columns[at + 3]
            p, q, r, s = values[at], values[at + 1], values[at + 2], values[at + 3]
            for n in range(out.shape[1]):
                out[row, n] += p * table[a, n] + q * table[b, n] + r * table[c, n] + s * table[d, n]
        for at in range(last - (last - first) % 4, last):
            column, value = columns[at], values[at]
            for n in range(out.shape[1]):
                out[row, n] += value * table[column, n]


@kernel
def _scatter(offsets: Array, columns: Array, values: Array, table: Array, out: Array) -> None:
    for row in range(len(table)):
        for at in range(offsets[row], offsets[row + 1]):
            column, value = columns[at], values[at]
            for n in range(out.shape[1]):
                out[column, n] += value * table[row, n]


@kernel
def _grouped_times(matrices: Array, group: Array, vectors: Array, out: Array) -> None:
    for row in range(len(vectors)):
        matrix = matrices[group[row]]
        for i in range(vectors.shape[1]):
            value = vectors[row, i]
            for j in range(vectors.shape[1]):
                out[row, j] += value * matrix[i, j]


@kernel
def _add_outer(packed: Array, group: Array, vectors: Array) -> None:
    for row in range(len(vectors)):
        total = packed[group[row]]
        for i in range(vectors.shape[1]):
            first, value = np.uint64(i * (i + 1) // 2), vectors[row, i]
            for j in range(np.uint64(i + 1)):
                total[first + j] += value * vectors[row, j]
