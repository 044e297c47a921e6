"""A starting point, from the leading singular vectors of clipped Pearson residuals.

With r the cells' relative depth and μ the genes' means, the matrix is y_ij / r_i μ_j, clipped, with batches
and covariates regressed out. Rows and columns are scaled to variance 1, so that noise alone follows the
Marchenko-Pastur law and the rank can be read from the spectrum. The matrix is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.counts.block import Block
from wsvd_cli.models.counts.cells import Cells
from wsvd_cli.models.counts.prior import Variational
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.regression import regress
from wsvd_cli.models.counts.tiles import LANES
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK

_CLIP, _SIGMA2 = 4.0, 0.1  # standard deviations, under this much overdispersion
_MOST_INFLATION = 10.0  # of a row's or column's Poisson weight, in scaling its variance up to 1
_EXTRA_DIRECTIONS = 10
_PLAIN_STEPS, _MAX_STEPS = 2, 12
_RESIDUAL = 0.1  # of an eigenvector, over its eigenvalue's distance from the rest
_EDGE_MARGIN = 3.0  # Tracy-Widom scales, which noise passes about once in 500 times


@dataclass(frozen=True)
class Start:
    """Loadings and scores, shrunk as their prior would shrink them."""

    factors: Array
    prior: Variational
    cells: State
    above_noise: int  # how many eigenvalues pass the edge


@dataclass(frozen=True)
class _Ratios:
    """y / rμ for the non-zero counts, clipped at a number of standard deviations."""

    inverse_mean: Array
    limit: Array

    def of(self, block: Block) -> Array:
        inverse_root = np.exp(-block.offset / 2)
        return block.tiles.clipped(inverse_root**2, self.inverse_mean, inverse_root, self.limit)


@dataclass(frozen=True)
class _Columns:
    """How the columns of ratios are centred and scaled, under some weights for the cells."""

    crossed: Array  # regressors × genes
    regression: Array  # regressors × genes
    scale: Array  # genes × 1

    @classmethod
    def of(cls, sums: Sums, n_batches: int, n_free: int, most: Array) -> "_Columns":
        regression = regress(sums["regressors"], n_batches, sums["crossed"])
        variance = (sums["squares"] - (sums["crossed"] * regression).sum(axis=0)) / n_free
        return cls(sums["crossed"], regression, np.maximum(variance, 1 / most)[:, None] ** -0.5)


def spectral_start(problem: Problem, rank: int | None, seed: int) -> Start:
    """Start with `rank` factors, or with as many as stand above the noise."""
    runner, blocks, n_cells, n_genes = problem.runner, problem.blocks, problem.n_cells, len(problem.mean)
    n_batches = problem.inputs.n_batches
    n_free = max(n_cells + 1 - int(np.count_nonzero(problem.regressor_moment.diagonal())), 1)
    weight = problem.weight(np.full(n_genes, _SIGMA2))
    ratios = _Ratios(1 / problem.mean, _CLIP / np.sqrt(weight))
    sums = runner.sweep(blocks, _weigh, (ratios, None))[1]
    columns = _Columns.of(sums, n_batches, n_free, _MOST_INFLATION * weight)
    centre = sums["crossed"][:n_batches].sum(axis=0) / np.exp(problem.inputs.offset).sum()
    cell_weights, sums = runner.sweep(blocks, _weigh, (ratios, (centre, columns.scale[:, 0] ** 2)))
    columns = _Columns.of(sums, n_batches, n_free, _MOST_INFLATION * weight)

    def multiply(directions: Array) -> Array:
        scaled = columns.scale * directions
        _, sums = runner.sweep(blocks, _gram_product, (ratios, np.float32(scaled)), cell_weights)
        return columns.scale * (sums["product"] - columns.crossed.T @ (columns.regression @ scaled))

    def wanted(values: Array) -> int:
        supported, _ = _above_noise(values, n_free, n_genes)
        return rank or min(max(supported, MIN_AUTO_RANK), MAX_AUTO_RANK, n_genes)

    width = min(n_genes, _width(rank or MAX_AUTO_RANK))
    directions = np.random.default_rng(seed).normal(size=(n_genes, width))
    floor = max(n_free**0.5 - n_genes**0.5, 0) ** 2 * 0.7
    values, axes = _leading_eigenpairs(multiply, directions, wanted, floor)
    rank, (above_noise, noise) = wanted(values), _above_noise(values, n_free, n_genes)
    values, axes = np.maximum(values[:rank], 1e-6 * abs(values[0]) + 1e-12), axes[:, :rank]

    signal = np.maximum(values / n_genes - noise, 0.1) / (n_cells * weight.mean())
    prior = Variational(n_cells, weight, signal, np.ones(n_genes), np.eye(rank))
    factors = axes * np.sqrt(values / n_cells) / columns.scale * prior.shrinkage
    factors /= np.maximum(1, np.linalg.norm(factors, axis=1, keepdims=True) / 1.5)
    prior = prior.with_score_covariance(factors)
    to_scores = columns.scale * axes * (np.sqrt(n_cells / values) * (1 - np.diag(prior.score_covariance)))
    cells, _ = runner.sweep(blocks, _scores, (ratios, to_scores, columns.regression @ to_scores))
    return Start(factors, prior, cells, above_noise)


def _leading_eigenpairs(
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
            kept = turn[:, : _width(leading.shape[1] * 3 // 2)]
            directions, product, values = directions @ kept, product @ kept, values[: kept.shape[1]]
        if step <= _PLAIN_STEPS:
            ceiling = max(values[-1], floor + 1e-4 * abs(values[0]) + 1e-30)
        following = (product - (ceiling + floor) / 2 * directions) / ((ceiling - floor) / 2)
        following = following if step <= _PLAIN_STEPS else 2 * following - before
        basis = _orthonormaliser(following)
        before, directions = directions @ basis, following @ basis
    return values, directions @ turn


def _width(rank: int) -> int:
    """Some spare directions, filling whole vector registers."""
    return -(-(rank + _EXTRA_DIRECTIONS) // LANES) * LANES


def _orthonormaliser(columns: Array) -> Array:
    gram = columns.T @ columns
    root = np.linalg.cholesky(gram + (1e-13 * np.trace(gram) + 1e-30) * np.eye(len(gram)))
    return solve_triangular(root, np.eye(len(gram)), lower=True).T


def _above_noise(values: Array, n_cells: int, n_genes: int) -> tuple[int, float]:
    """How many eigenvalues pass the Marchenko-Pastur edge, and the variance of what they leave."""
    root = n_cells**0.5 + n_genes**0.5
    edge, count = root**2 + _EDGE_MARGIN * root * (n_cells**-0.5 + n_genes**-0.5) ** (1 / 3), 0
    for _ in range(10):
        noise = max(n_cells * n_genes - values[:count].sum(), 0) / max(
            (n_cells - count) * (n_genes - count), 1
        )
        count = int((values > noise * edge).sum())
    return count, noise


def _weigh(block: Block, _: None, shared: tuple[_Ratios, tuple[Array, Array] | None]) -> tuple[Array, Sums]:
    """Weigh the cells by depth or, given the columns' centres and precisions, to give each row variance 1."""
    ratios, tiles, weight = shared[0].of(block), block.tiles, np.exp(block.offset)[:, None]
    squares = ratios**2
    if shared[1] is not None:
        centre, precision = shared[1]
        spread = tiles.times(squares, precision[:, None]) - tiles.times(
            ratios, (2 * centre * precision)[:, None]
        )
        weight = 1 / np.maximum(
            (spread + precision @ centre**2) / len(centre), 1 / (_MOST_INFLATION * weight)
        )
    return weight.astype(np.float32), {
        "regressors": block.regressors.T @ (block.regressors * weight),
        "crossed": block.crossed(ratios, weight),
        "squares": tiles.times(squares, weight, transposed=True)[:, 0],
    }


def _gram_product(block: Block, weight: Array, shared: tuple[_Ratios, Array]) -> tuple[None, Sums]:
    ratios = shared[0].of(block)
    scores = block.tiles.times(ratios, shared[1]) * weight
    return None, {"product": block.tiles.times(ratios, scores, transposed=True)}


def _scores(block: Block, _: None, shared: tuple[_Ratios, Array, Array]) -> tuple[Cells, Sums]:
    ratios, to_scores, regression = shared
    scores = block.tiles.times(ratios.of(block), to_scores) - block.regressors @ regression
    scores *= np.exp(block.offset.clip(None, 0) / 2)[:, None]
    return Cells.at(np.column_stack([scores, block.offset])), {}
