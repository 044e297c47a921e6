"""Many small symmetric positive definite systems at once, in float32 or float64.

A symmetric k × k matrix is *packed* as its T = k(k + 1)/2 lower entries, row by row, as `np.tril_indices`
lists them. The kernels take the batch in tiles, with the systems of a tile side by side on the last axis,
so that every step of the textbook algorithm is one vector operation.
"""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from wsvd_cli.engine.jit import helper, kernel
from wsvd_cli.engine.source import Array

_LANES = 64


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
    packed = np.empty((n, k * (k + 1) // 2), rows.dtype)
    _outer(np.require(rows, requirements=["C", "W"]), packed)
    return packed


def factor(packed: Array) -> Factor:
    """Factorise (n, T) matrices.

    A pivot lost to rounding takes its variable out of the system: a singular matrix gives one finite
    solution of the many, with a zero there.
    """
    tiles, k = _tiled(packed, packed.dtype), side(packed)
    _factor(tiles, k, packed.dtype.type(4 * np.finfo(packed.dtype).eps), np.empty(_LANES, packed.dtype))
    return Factor(tiles, len(packed))


def solve(factors: Factor, rhs: Array) -> Array:
    """A⁻¹b for each matrix and its row of the (n, k) `rhs`, in the matrices' dtype."""
    tiles = _tiled(rhs, factors.tiles.dtype)
    _solve(factors.tiles, tiles, np.empty(_LANES, tiles.dtype))
    return _untiled(tiles, factors.count)


def inverse(factors: Factor) -> Array:
    """The packed inverses, (n, T)."""
    tiles = np.empty_like(factors.tiles)
    _invert(factors.tiles, tiles, side(tiles.swapaxes(1, 2)), np.empty(_LANES, tiles.dtype))
    return _untiled(tiles, factors.count)


def log_determinant(factors: Factor) -> Array:
    """log |A| for each matrix, in float64, over the variables that `factor` kept."""
    reciprocals = factors.tiles[:, diagonal(side(factors.tiles.swapaxes(1, 2)))].astype(np.float64)
    return -2 * np.log(np.where(reciprocals > 0, reciprocals, 1)).sum(axis=1).ravel()[: factors.count]


def _tiled(rows: Array, dtype: np.dtype) -> Array:
    whole, rest = divmod(len(rows), _LANES)
    tiles = np.empty((whole + (rest > 0), rows.shape[1], _LANES), dtype)
    tiles[:whole] = rows[: whole * _LANES].reshape(whole, _LANES, rows.shape[1]).swapaxes(1, 2)
    tiles[whole:, :, :rest] = rows[whole * _LANES :].T
    tiles[whole:, :, rest:] = 0
    return tiles


def _untiled(tiles: Array, count: int) -> Array:
    return np.ascontiguousarray(tiles.swapaxes(1, 2)).reshape(len(tiles) * _LANES, tiles.shape[1])[:count]


@helper
def _at(row: int, column: int) -> int:
    high = max(row, column)
    return (high * (high + 1) >> 1) + min(row, column)


@kernel
def _outer(rows: Array, packed: Array) -> None:
    for n in range(len(rows)):
        for i in range(rows.shape[1]):
            first, value = np.uint64(_at(i, 0)), rows[n, i]
            for j in range(np.uint64(i + 1)):
                packed[n, first + j] = value * rows[n, j]


@kernel
def _factor(tiles: Array, k: int, floor: float, total: Array) -> None:
    """L_ij = (A_ij − Σ_{m<j} L_im L_jm) / L_jj, in place."""
    lanes = len(total)
    for tile in range(len(tiles)):
        a = tiles[tile]
        for i in range(k):
            for j in range(i + 1):
                p, q, entry, pivot = _at(i, 0), _at(j, 0), _at(i, j), _at(j, j)
                for n in range(lanes):
                    total[n] = a[entry, n]
                for m in range(0, j - 3, 4):
                    for n in range(lanes):
                        total[n] -= (
                            a[p + m, n] * a[q + m, n]
                            + a[p + m + 1, n] * a[q + m + 1, n]
                            + a[p + m + 2, n] * a[q + m + 2, n]
                            + a[p + m + 3, n] * a[q + m + 3, n]
                        )
                for m in range(j - j % 4, j):
                    for n in range(lanes):
                        total[n] -= a[p + m, n] * a[q + m, n]
                if j < i:
                    for n in range(lanes):
                        a[entry, n] = total[n] * a[pivot, n]
                else:
                    for n in range(lanes):
                        a[entry, n] = 1 / np.sqrt(total[n]) if total[n] > floor * abs(a[entry, n]) else 0


@kernel
def _solve(tiles: Array, rhs: Array, total: Array) -> None:
    """Forward substitution with L, then back substitution with L', in place."""
    lanes, k = len(total), rhs.shape[1]
    for tile in range(len(tiles)):
        a, x = tiles[tile], rhs[tile]
        for step in range(2 * k):
            i, first, last = (step, 0, step) if step < k else (2 * k - 1 - step, 2 * k - step, k)
            for n in range(lanes):
                total[n] = x[i, n]
            for m in range(first, last):
                entry = _at(i, m)
                for n in range(lanes):
                    total[n] -= a[entry, n] * x[m, n]
            pivot = _at(i, i)
            for n in range(lanes):
                x[i, n] = total[n] * a[pivot, n]


@kernel
def _invert(tiles: Array, inverses: Array, k: int, total: Array) -> None:
    """Takahashi's recurrence, from the last row up: S_ij = (δ_ij / L_jj − Σ_{m>j} L_mj S_mi) / L_jj."""
    lanes = len(total)
    for tile in range(len(tiles)):
        a, s = tiles[tile], inverses[tile]
        for j in range(k - 1, -1, -1):
            for i in range(k - 1, j - 1, -1):
                entry, pivot = _at(i, j), _at(j, j)
                for n in range(lanes):
                    total[n] = a[pivot, n] if i == j else 0
                for m in range(j + 1, k):
                    p, q = _at(m, j), _at(m, i)
                    for n in range(lanes):
                        total[n] -= a[p, n] * s[q, n]
                for n in range(lanes):
                    s[entry, n] = total[n] * a[pivot, n]
