"""The one layout of the parameters' columns.

    fitted_ij = ũ_i·ṽ_j + gene j's offset in cell i's batch

                    factors       with a cell intercept    intercept
    cell's row ũ    factors u     a                        1
    gene's row ṽ    loadings v    1                        μ

A cell estimates all of its row but the last column. A gene estimates all of its row but the 1.
"""

from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array

CELL_PARAMS, INTERCEPT = np.s_[..., :-1], np.s_[..., -1]


def cell_rows(cell_params: Array) -> Array:
    """ũ for each cell."""
    return np.hstack([cell_params, np.ones((len(cell_params), 1), cell_params.dtype)])


class Parts(NamedTuple):
    """Views of packed symmetric matrices whose rows and columns have this layout."""

    cell_params: Array  # with each other, still packed
    mixed: Array  # the cell's parameters with the intercept
    intercept: Array  # with itself


def parts(packed: Array) -> Parts:
    """Cut the last row off each packed matrix."""
    side = cholesky.side(packed)
    return Parts(packed[..., :-side], packed[..., -side:-1], packed[..., -1])


def packed_row(side: int, row: int) -> Array:
    """Where one row of a matrix lies once it is packed."""
    return cholesky.unpack(np.arange(side * (side + 1) // 2))[row]


def transformed(packed: Array, matrix: Array) -> Array:
    """M A M' for each packed A."""
    matrix = matrix.astype(packed.dtype)
    return cholesky.pack(matrix @ cholesky.unpack(packed) @ matrix.T)
