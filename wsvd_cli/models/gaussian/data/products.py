"""Products of a block's rows, dense or sparse, with narrow dense tables. The table sets the precision."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.simd.vectors import aligned, from_panels, load, store, to_panels, zeros
from wsvd_cli.engine.source import Array, Rows, csr_parts

_LANES = 16  # columns of a table that a sparse product takes at a time, so that they stay in the cache


class Levelled(NamedTuple):
    """Sparse rows times weights that depend on the column and the row's level, left unmultiplied."""

    rows: sparse.csr_array
    order: Array  # the rows, level after level
    bounds: Array  # of the levels, in `order`
    weights: Array  # levels × columns


type Operand = Rows | Levelled


def times(rows: Operand, table: Array) -> Array:
    """rows @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False) @ table
    (matrix, order, bounds, weights), dtype = _levelled(rows, table.dtype), table.dtype
    tables = to_panels(table, _LANES, dtype)
    scaled = aligned(len(table), _LANES, dtype=dtype)
    results = aligned(len(tables), matrix.shape[0], _LANES, dtype=dtype)
    _gather(_parts(matrix, dtype), order, bounds, weights, tables, scaled, results)
    return from_panels(results, table.shape[1])


def transposed_times(rows: Operand, table: Array) -> Array:
    """rows.T @ table."""
    if isinstance(rows, np.ndarray):
        return rows.astype(table.dtype, copy=False).T @ table
    return _scattered(_levelled(rows, table.dtype), table, 1)[0]


def transposed_twice(once: Operand, twice: Operand, table: Array) -> list[Array]:
    """`transposed_times` for the same rows under weights and under their squares."""
    if isinstance(once, Levelled):
        return _scattered(_levelled(once, table.dtype), table, 2)
    return [transposed_times(rows, table) for rows in (once, twice)]


def weigh_stored(values: sparse.csr_array, variance: Array, sigma2: Array) -> tuple[Array, Array]:
    """With w = 1/(s² + σ²): wx and w²x for each stored entry, and Σ_i wx² and Σ_i w²x² for each column."""
    _, columns, x = _parts(values, sigma2.dtype)
    weighed, totals = np.empty((2, len(x)), x.dtype), np.zeros((values.shape[1], 2))
    _weigh(columns, x, _plain(variance, x.dtype), _plain(sigma2, x.dtype), weighed, totals)
    return weighed, totals.T


def grouped_times(matrices: Array, group: Array, vectors: Array) -> Array:
    """matrices[group[i]] @ vectors[i] for each i. The matrices are symmetric, and not packed."""
    out = np.zeros_like(vectors)
    _grouped_times(matrices, group, vectors, out)
    return out


def _plain(array: Array, dtype: Any) -> Array:
    """Contiguous and writable, so that each kernel is compiled once for each precision."""
    return np.require(array, dtype, ["C", "W"])


def _parts(rows: sparse.csr_array, dtype: Any) -> tuple[Array, Array, Array]:
    """`csr_parts`, with unsigned columns, which need no test for counting from the end."""
    offsets, columns, values = csr_parts(rows, dtype)
    return offsets, columns.view(np.uint32), values


def _levelled(rows: sparse.csr_array | Levelled, dtype: Any) -> Levelled:
    """Plain rows are one level, with weights of 1."""
    if isinstance(rows, Levelled):
        return rows._replace(weights=_plain(rows.weights, dtype))
    height, width = rows.shape
    return Levelled(rows, np.arange(height), np.array([0, height]), np.ones((1, width), dtype))


def _scattered(rows: Levelled, table: Array, powers: int) -> list[Array]:
    (matrix, order, bounds, weights), dtype = rows, table.dtype
    tables = to_panels(table, _LANES, dtype)
    sums = aligned(matrix.shape[1], _LANES, dtype=dtype)
    results = aligned(powers, len(tables), *sums.shape, dtype=dtype)
    _scatter(_parts(matrix, dtype), order, bounds, weights, tables, sums, results)
    return [from_panels(result, table.shape[1]) for result in results]


@helper
def _term(matrix: tuple[Array, ...], table: Array, at: int) -> Any:
    _, columns, values = matrix
    return values[np.uint64(at)] * load(table, columns[np.uint64(at)] * _LANES, _LANES)


@kernel
def _gather(
    matrix: tuple[Array, ...],
    order: Array,
    bounds: Array,
    weights: Array,
    tables: Array,
    scaled: Array,
    results: Array,
) -> None:
    """Weigh the table for each level. Terms are added in fours, so that most need not wait for the total."""
    for strip in range(len(tables)):
        for level in range(len(weights)):
            for column in range(len(scaled)):
                store(
                    scaled,
                    column * _LANES,
                    weights[level, column] * load(tables[strip], column * _LANES, _LANES),
                )
            for row in order[bounds[level] : bounds[level + 1]]:
                first, last, total = matrix[0][row], matrix[0][row + 1], zeros(scaled, _LANES)
                for at in range(first, last - 3, 4):
                    some = _term(matrix, scaled, at) + _term(matrix, scaled, at + 1)
                    total += some + _term(matrix, scaled, at + 2) + _term(matrix, scaled, at + 3)
                for at in range(last - (last - first) % 4, last):
                    total += _term(matrix, scaled, at)
                store(results[strip], row * _LANES, total)


@kernel
def _scatter(
    matrix: tuple[Array, ...],
    order: Array,
    bounds: Array,
    weights: Array,
    tables: Array,
    sums: Array,
    results: Array,
) -> None:
    """Add up each level without its weights. Each of `results` takes that under one more power of them."""
    offsets, columns, values = matrix
    for strip in range(len(tables)):
        for level in range(len(weights)):
            for row in order[bounds[level] : bounds[level + 1]]:
                own = load(tables[strip], row * _LANES, _LANES)
                for at in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
                    to = columns[at] * _LANES
                    store(sums, to, load(sums, to, _LANES) + values[at] * own)
            for column in range(len(sums)):
                to = column * _LANES
                added = load(sums, to, _LANES)
                store(sums, to, zeros(sums, _LANES))
                for power in range(len(results)):
                    added, result = added * weights[level, column], results[power, strip]
                    store(result, to, load(result, to, _LANES) + added)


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
