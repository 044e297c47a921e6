"""Many small symmetric positive definite systems at once, in float32 or float64.

A symmetric k × k matrix is *packed* as its T = k(k + 1)/2 lower entries, row by row, as `np.tril_indices`
lists them. The kernels take the batch in tiles, with the systems of a tile side by side on the last axis,
so that every step of the textbook algorithm is one vector operation.
"""

from dataclasses import dataclass
from math import isqrt
from typing import Any

import numpy as np

from wsvd_cli.engine.jit import COMPILED, helper, kernel
from wsvd_cli.engine.simd.vectors import aligned, inverse_root, load, store, to_panels, zeros
from wsvd_cli.engine.source import Array

_LANES = 32


@dataclass(frozen=True)
class Factor:
    """The Cholesky factors L of `count` matrices: tiles × T × lanes, with 1/L_jj on the diagonal."""

    tiles: Array
    count: int


def side(packed: Array) -> int:
    """k, for matrices packed along the last axis."""
    return isqrt(2 * packed.shape[-1])


def diagonal(k: int) -> Array:
    """Where the diagonal lies in a packed matrix."""
    return np.arange(k) * np.arange(3, k + 3) // 2


def pack(matrices: Array) -> Array:
    """(..., k, k) as (..., T)."""
    rows, columns = np.tril_indices(matrices.shape[-1])
    return matrices[..., rows, columns]


def unpack(packed: Array) -> Array:
    """(..., T) as (..., k, k)."""
    k = side(packed)
    place = np.zeros((k, k), np.intp)
    place[np.tril_indices(k)] = np.arange(packed.shape[-1])
    return packed.take(np.maximum(place, place.T), axis=-1)


def pack_outer(rows: Array) -> Array:
    """The outer product of each row with itself: (n, k) to (n, T)."""
    n, k = rows.shape
    if not COMPILED:
        return pack(rows[:, :, None] * rows[:, None])
    packed = np.zeros((n, k * (k + 1) // 2), rows.dtype)
    add_outer(packed, np.arange(n), np.require(rows, requirements=["C", "W"]))
    return packed


def factor(packed: Array) -> Factor:
    """Factorise (n, T) matrices.

    A pivot lost to rounding takes its variable out of the system: a singular matrix gives one finite
    solution of the many, with a zero there.
    """
    tiles, k = to_panels(packed.T, _LANES, packed.dtype), side(packed)
    _factor(tiles, k, packed.dtype.type(4 * np.finfo(packed.dtype).eps))
    return Factor(tiles, len(packed))


def solve(factors: Factor, rhs: Array) -> Array:
    """A⁻¹b for each matrix and its row of the (n, k) `rhs`, in the matrices' dtype."""
    tiles = to_panels(rhs.T, _LANES, factors.tiles.dtype)
    _solve(factors.tiles, tiles)
    return _untiled(tiles, factors.count)


def solve_packed(packed: Array, rhs: Array) -> Array:
    """`factor` and `solve` in one, which also runs without the compiler."""
    if COMPILED:
        return solve(factor(packed), rhs)
    matrices = unpack(packed) * (1 + 4 * float(np.finfo(packed.dtype).eps) * np.eye(side(packed)))
    return np.linalg.solve(matrices, rhs[..., None])[..., 0].astype(packed.dtype)


def inverse(factors: Factor) -> Array:
    """The packed inverses, (n, T)."""
    tiles = aligned(*factors.tiles.shape, dtype=factors.tiles.dtype)
    _invert(factors.tiles, tiles, side(tiles.swapaxes(1, 2)))
    return _untiled(tiles, factors.count)


def log_determinant(factors: Factor) -> Array:
    """log |A| for each matrix, in float64, over the variables that `factor` kept."""
    reciprocals = factors.tiles[:, diagonal(side(factors.tiles.swapaxes(1, 2)))].astype(np.float64)
    return -2 * np.log(np.where(reciprocals > 0, reciprocals, 1)).sum(axis=1).ravel()[: factors.count]


def _untiled(tiles: Array, count: int) -> Array:
    return np.ascontiguousarray(tiles.swapaxes(1, 2)).reshape(len(tiles) * _LANES, tiles.shape[1])[:count]


@helper
def _at(row: int, column: int) -> int:
    high = max(row, column)
    return (high * (high + 1) >> 1) + min(row, column)


@helper
def _entry(tile: Array, at: int) -> Any:
    return load(tile, at * _LANES, _LANES)


@kernel
def add_outer(packed: Array, group: Array, vectors: Array) -> None:
    """Add the packed outer product of vectors[i] with itself to packed[group[i]], for each i."""
    for row in range(len(vectors)):
        total = packed[group[row]]
        for i in range(vectors.shape[1]):
            first, value = np.uint64(_at(i, 0)), vectors[row, i]
            for j in range(np.uint64(i + 1)):
                total[first + j] += value * vectors[row, j]


@kernel
def _factor(tiles: Array, k: int, floor: float) -> None:
    """L_ij = (A_ij − Σ_{m<j} L_im L_jm) / L_jj, in place."""
    for tile in range(len(tiles)):
        a = tiles[tile]
        for i in range(k):
            for j in range(i + 1):
                p, q = _at(i, 0), _at(j, 0)
                rest = _entry(a, p + j)
                least = floor * max(rest, 0 - rest)
                for m in range(j):
                    rest = rest - _entry(a, p + m) * _entry(a, q + m)
                store(a, (p + j) * _LANES, rest * _entry(a, q + j) if j < i else inverse_root(rest, least))


@kernel
def _solve(tiles: Array, rhs: Array) -> None:
    """Forward substitution with L, then back substitution with L', in place."""
    k = rhs.shape[1]
    for tile in range(len(tiles)):
        a, x = tiles[tile], rhs[tile]
        for step in range(2 * k):
            i, first, last = (step, 0, step) if step < k else (2 * k - 1 - step, 2 * k - step, k)
            rest = _entry(x, i)
            for m in range(first, last):
                rest = rest - _entry(a, _at(i, m)) * _entry(x, m)
            store(x, i * _LANES, rest * _entry(a, _at(i, i)))


@kernel
def _invert(tiles: Array, inverses: Array, k: int) -> None:
    """Takahashi's recurrence, from the last row up: S_ij = (δ_ij / L_jj − Σ_{m>j} L_mj S_mi) / L_jj."""
    for tile in range(len(tiles)):
        a, s = tiles[tile], inverses[tile]
        for j in range(k - 1, -1, -1):
            pivot = _entry(a, _at(j, j))
            for i in range(k - 1, j - 1, -1):
                rest = pivot if i == j else zeros(a, _LANES)
                for m in range(j + 1, k):
                    rest = rest - _entry(a, _at(m, j)) * _entry(s, _at(m, i))
                store(s, _at(i, j) * _LANES, rest * pivot)
