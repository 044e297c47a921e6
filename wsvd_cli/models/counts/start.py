"""A starting point, from the leading singular vectors of clipped Pearson residuals.

With r the cells' relative depth, μ the genes' means and c = μ/(1 + σ²μ), the matrix is
√r_i √c_j (y_ij / r_i μ_j), clipped, with batches and covariates regressed out. It is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import solve_triangular

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.counts.block import Block
from wsvd_cli.models.counts.cells import Cells
from wsvd_cli.models.counts.dispersion import START
from wsvd_cli.models.counts.prior import Variational
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK

_CLIP = 4.0  # standard deviations
_EXTRA_DIRECTIONS = 14
_PLAIN_STEPS, _CHEBYSHEV_STEPS = 2, 4
_NEAR_EDGE = (
    1.0  # automatic rank starts from the eigenvalues above this multiple of the largest that noise gives
)


@dataclass(frozen=True)
class Start:
    """Loadings and scores, shrunk as their prior would shrink them."""

    factors: Array
    prior: Variational
    cells: State


@dataclass(frozen=True)
class _Residuals:
    """What a block needs to multiply by the residuals."""

    inverse_mean: Array
    limit: Array
    directions: Array  # genes × some
    fitted: Array | None = None  # the regression of the product on the regressors

    def ratios(self, block: Block) -> Array:
        inverse_root = np.exp(-block.offset / 2)
        return block.tiles.clipped(inverse_root**2, self.inverse_mean, inverse_root, self.limit)


def spectral_start(problem: Problem, rank: int | None, seed: int) -> Start:
    """Start with `rank` factors, or with as many as stand above the noise."""
    runner, blocks, n_cells = problem.runner, problem.blocks, problem.n_cells
    weight = problem.mean / (1 + START * problem.mean)
    residuals = _Residuals(1 / problem.mean, _CLIP / np.sqrt(weight), np.empty(0))
    _, sums = runner.sweep(blocks, _column_sums, residuals)
    regression = np.linalg.pinv(problem.regressor_moment(by_depth=True), hermitian=True) @ sums["crossed"].T
    variance = weight * (sums["squares"] - np.vecdot(sums["crossed"], regression.T)).clip(0) / n_cells
    scale = np.sqrt(weight / np.maximum(variance, 1))[:, None]

    def multiply(directions: Array) -> Array:
        scaled = scale * directions
        _, product = runner.sweep(blocks, _gram_product, replace(residuals, directions=np.float32(scaled)))
        return scale * (product["product"] - sums["crossed"] @ (regression @ scaled))

    n_genes = len(weight)
    width = min(n_genes, -(-((rank or MAX_AUTO_RANK) + _EXTRA_DIRECTIONS) // 16) * 16)
    values, axes = _leading_eigenpairs(multiply, np.random.default_rng(seed).normal(size=(n_genes, width)))
    supported, noise = _above_noise(values, np.minimum(variance, 1).sum() * n_cells, n_cells, n_genes)
    rank = rank or min(max(supported, MIN_AUTO_RANK), MAX_AUTO_RANK, n_genes)
    values, axes = np.maximum(values[:rank], 1e-6 * values[0] + 1e-12), axes[:, :rank]

    signal = np.maximum(values / n_genes - noise, 0.1) / (n_cells * weight.mean())
    prior = Variational(n_cells, weight, signal, np.ones(n_genes), np.eye(rank))
    factors = axes * np.sqrt(values / n_cells) / scale * prior.shrinkage
    factors /= np.maximum(1, np.linalg.norm(factors, axis=1, keepdims=True) / 1.5)
    prior = prior.with_score_covariance(factors)
    to_scores = scale * axes * (np.sqrt(n_cells / values) * (1 - np.diag(prior.score_covariance)))
    cells, _ = runner.sweep(
        blocks, _scores, replace(residuals, directions=to_scores, fitted=regression @ to_scores)
    )
    return Start(factors, prior, cells)


def _leading_eigenpairs(multiply: Callable[[Array], Array], directions: Array) -> tuple[Array, Array]:
    """Subspace iteration, sped up by a Chebyshev polynomial that damps the unwanted eigenvalues."""
    for _ in range(_PLAIN_STEPS):
        directions = multiply(directions)
        directions = directions @ _orthonormaliser(directions)
    product = multiply(directions)
    half_bound = max(np.linalg.eigvalsh(directions.T @ product)[0], 1e-4 * np.abs(product).max(), 1e-30) / 2
    before = directions
    for step in range(_CHEBYSHEV_STEPS - 1):
        following = product / half_bound - directions
        following = following if step == 0 else 2 * following - before
        basis = _orthonormaliser(following)
        before, directions = directions @ basis, following @ basis
        product = multiply(directions)
    values, turn = np.linalg.eigh(directions.T @ product)
    return values[::-1], directions @ turn[:, ::-1]


def _orthonormaliser(columns: Array) -> Array:
    gram = columns.T @ columns
    root = np.linalg.cholesky(gram + (1e-13 * np.trace(gram) + 1e-30) * np.eye(len(gram)))
    return solve_triangular(root, np.eye(len(gram)), lower=True).T


def _above_noise(values: Array, total: float, n_cells: int, n_genes: int) -> tuple[int, float]:
    """How many eigenvalues pass the Marchenko-Pastur edge, and the variance of what they leave."""
    count = 0
    for _ in range(10):
        noise = max(total - values[:count].sum(), 0) / max((n_cells - count) * (n_genes - count), 1)
        count = int((values > _NEAR_EDGE * noise * (n_cells**0.5 + n_genes**0.5) ** 2).sum())
    return count, noise


def _column_sums(block: Block, _: None, residuals: _Residuals) -> tuple[None, Sums]:
    ratios, depth = residuals.ratios(block), np.exp(block.offset)[:, None]
    return None, {
        "crossed": block.tiles.times(ratios, block.regressors.toarray() * depth, transposed=True),
        "squares": block.tiles.times(ratios**2, depth, transposed=True)[:, 0],
    }


def _gram_product(block: Block, _: None, residuals: _Residuals) -> tuple[None, Sums]:
    ratios = residuals.ratios(block)
    scores = block.tiles.times(ratios, residuals.directions) * np.exp(block.offset, dtype=np.float32)[:, None]
    return None, {"product": block.tiles.times(ratios, scores, transposed=True)}


def _scores(block: Block, _: None, residuals: _Residuals) -> tuple[Cells, Sums]:
    scores = block.tiles.times(residuals.ratios(block), residuals.directions)
    scores = (scores - block.regressors @ residuals.fitted) * np.exp(block.offset.clip(None, 0) / 2)[:, None]
    return Cells.at(np.column_stack([scores, block.offset])), {}
