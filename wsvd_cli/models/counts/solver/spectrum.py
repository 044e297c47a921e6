"""The leading eigenpairs of a whitened cross-product, and how many of them stand above its noise."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_triangular

from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.tiles import LANES

_EXTRA_DIRECTIONS = 10
_PLAIN_STEPS, _MAX_STEPS = 2, 12
_RESIDUAL = 0.1  # of an eigenvector, over its eigenvalue's distance from the rest
_EDGE_MARGIN = 3.0  # Tracy-Widom scales, which noise passes about once in 500 times


def leading_eigenpairs(
    multiply: Callable[[Array], Array], directions: Array, wanted: Callable[[Array], int], floor: float
) -> tuple[Array, Array]:
    """Subspace iteration with a Chebyshev filter, until the `wanted` eigenvectors forget the seed.

    The filter damps everything between `floor`, under the spectrum, and the least eigenvalue in hand.
    """
    directions = directions @ _orthonormaliser(directions)
    before, ceiling = directions, 0.0
    for step in range(_MAX_STEPS):
        product = multiply(directions)
        values, turn = (part[..., ::-1] for part in np.linalg.eigh(directions.T @ product))
        if step >= _PLAIN_STEPS:
            leading = turn[:, : wanted(values)]
            squares = (
                np.vecdot(leading.T @ (product.T @ product), leading.T) - values[: leading.shape[1]] ** 2
            )
            gaps = values[: leading.shape[1]] - max(values[-1], floor)
            if step == _MAX_STEPS - 1 or (squares <= (_RESIDUAL * gaps) ** 2 + 1e-10 * values[0] ** 2).all():
                break
        if step == _PLAIN_STEPS:  # by now the rank is nearly known, and fewer directions may do
            kept = turn[:, : width_for(leading.shape[1] * 3 // 2)]
            directions, product, values = directions @ kept, product @ kept, values[: kept.shape[1]]
        if step <= _PLAIN_STEPS:
            ceiling = max(values[-1], floor + 1e-4 * abs(values[0]) + 1e-30)
        following = (product - (ceiling + floor) / 2 * directions) / ((ceiling - floor) / 2)
        following = following if step <= _PLAIN_STEPS else 2 * following - before
        basis = _orthonormaliser(following)
        before, directions = directions @ basis, following @ basis
    return values, directions @ turn


def width_for(rank: int) -> int:
    """Some spare directions, filling whole vector registers."""
    return -(-(rank + _EXTRA_DIRECTIONS) // LANES) * LANES


def _orthonormaliser(columns: Array) -> Array:
    gram = columns.T @ columns
    root = np.linalg.cholesky(gram + (1e-13 * np.trace(gram) + 1e-30) * np.eye(len(gram)))
    return solve_triangular(root, np.eye(len(gram)), lower=True).T


def count_above_noise(values: Array, n_cells: int, n_genes: int) -> tuple[int, float]:
    """How many eigenvalues pass the Marchenko-Pastur edge, and the variance of what they leave."""
    root = n_cells**0.5 + n_genes**0.5
    edge, count = root**2 + _EDGE_MARGIN * root * (n_cells**-0.5 + n_genes**-0.5) ** (1 / 3), 0
    for _ in range(10):
        noise = max(n_cells * n_genes - values[:count].sum(), 0) / max(
            (n_cells - count) * (n_genes - count), 1
        )
        count = int((values > noise * edge).sum())
    return count, noise
