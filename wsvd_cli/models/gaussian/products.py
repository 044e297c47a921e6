"""Products of a block's rows, dense or sparse, with narrow dense tables. The table sets the precision."""

from typing import Any

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.lanes import aligned, from_strips, in_strips, load, store, zeros
from wsvd_cli.engine.source import Array, Rows

_LANES = 16  # columns of a table that a sparse product takes at a time, so that they stay in the cache


def times(rows: Rows, table: Array) -> Array:
    """rows @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False) @ table
    return _by_strips(_gather, rows, table, rows.shape[0])


def transposed_times(rows: Rows, table: Array) -> Array:
    """rows.T @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False).T @ table
    return _by_strips(_scatter, rows, table, rows.shape[1])


def weigh_stored(values: sparse.csr_array, variance: Array, sigma2: Array) -> tuple[Array, Array]:
    """With w = 1/(s² + σ²): wx and w²x for each stored entry, and Σ_i wx² and Σ_i w²x² for each column."""
    x, variance, sigma2 = (_plain(part, sigma2.dtype) for part in (values.data, variance, sigma2))
    weighed, totals = np.empty((2, len(x)), x.dtype), np.zeros((values.shape[1], 2))
    _weigh(_columns(values), x, variance, sigma2, weighed, totals)
    return weighed, totals.T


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


def _by_strips(product: Any, rows: sparse.csr_array, table: Array, height: int) -> Array:
    strips = in_strips(table, _LANES, table.dtype)
    result = aligned(len(strips), height, _LANES, dtype=table.dtype)
    product(_plain(rows.indptr, np.int64), _columns(rows), _plain(rows.data, table.dtype), strips, result)
    return from_strips(result, table.shape[1])


@helper
def _term(columns: Array, values: Array, table: Array, at: int) -> Any:
    return values[np.uint64(at)] * load(table, columns[np.uint64(at)] * _LANES, _LANES)


@kernel
def _gather(offsets: Array, columns: Array, values: Array, tables: Array, results: Array) -> None:
    """Three terms in four are added among themselves, and need not wait for the running sum."""
    for strip in range(len(tables)):
        table = tables[strip]
        for row in range(len(offsets) - 1):
            first, last, total = offsets[row], offsets[row + 1], zeros(table, _LANES)
            for at in range(first, last - 3, 4):
                some = _term(columns, values, table, at) + _term(columns, values, table, at + 1)
                total += some + _term(columns, values, table, at + 2) + _term(columns, values, table, at + 3)
            for at in range(last - (last - first) % 4, last):
                total += _term(columns, values, table, at)
            store(results[strip], row * _LANES, total)


@kernel
def _scatter(offsets: Array, columns: Array, values: Array, tables: Array, results: Array) -> None:
    for strip in range(len(tables)):
        result = results[strip]
        for row in range(len(offsets) - 1):
            own = load(tables[strip], row * _LANES, _LANES)
            for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                to = columns[at] * _LANES
                store(result, to, load(result, to, _LANES) + values[at] * own)


@kernel
def _weigh(columns: Array, x: Array, variance: Array, sigma2: Array, weighed: Array, totals: Array) -> None:
    """A short run at a time, so that the division has a loop of its own, which vectorises."""
    for first in range(0, len(x), 1024):
        run = slice(first, first + 1024)
        genes, values, s2, once, twice = columns[run], x[run], variance[run], weighed[0, run], weighed[1, run]
        for at in range(len(genes)):
            twice[at] = sigma2[genes[at]]
        for at in range(len(genes)):
            weight = np.reciprocal(s2[at] + twice[at])
            once[at], twice[at] = values[at] * weight, values[at] * weight * weight
        for at in range(len(genes)):
            gene, product = genes[at], once[at]
            totals[gene, 0], totals[gene, 1] = (
                totals[gene, 0] + product * values[at],
                totals[gene, 1] + product * product,
            )


@kernel
def _grouped_times(matrices: Array, group: Array, vectors: Array, out: Array) -> None:
    for row in range(len(vectors)):
        matrix = matrices[group[row]]
        for i in range(vectors.shape[1]):
            value = vectors[row, i]
            for j in range(vectors.shape[1]):
                out[row, j] += value * matrix[i, j]
