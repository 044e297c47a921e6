"""A starting point, from the leading singular vectors of clipped Pearson residuals.

With r the cells' relative depth and μ the genes' means, the matrix is y_ij / r_i μ_j, clipped, with batches
and covariates regressed out. Rows and columns are scaled to variance 1, so that noise alone follows the
Marchenko-Pastur law and the rank can be read from the spectrum. The matrix is never formed.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import cell_params_of
from wsvd_cli.models.counts.likelihood.tiles import LANES
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.regression import regress
from wsvd_cli.models.counts.solver.cells import Cells
from wsvd_cli.models.counts.solver.prior import Variational
from wsvd_cli.models.eigen import Operator, Spectrum, noise_edge, tracy_widom, width_for
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK

_CLIP, _SIGMA2 = 4.0, 0.1  # standard deviations, under this much overdispersion
_MOST_INFLATION = 10.0  # of a row's or column's Poisson weight, in scaling its variance up to 1
_MIN_PASSES, _MAX_PASSES = 3, 8
_RESIDUAL = 0.1  # of an eigenvector, over its eigenvalue's distance from the rest
# With many genes a cell the noise is narrow, and the cells' slightly unequal variances pass its edge.
_WIDE_MARGIN, _WIDEST_MARGIN = 0.002, 0.15
_IN_BULK = 10  # the eigenvalue that shows where the noise really ends


@dataclass(frozen=True)
class Start:
    """Loadings and factors, shrunk as their prior would shrink them."""

    loadings: Array
    prior: Variational
    cells: State
    above_noise: int  # how many eigenvalues pass the edge
    detached: bool  # whether the first is further from the rest than noise would put it


@dataclass(frozen=True)
class _Ratios:
    """y / rμ for the non-zero counts, clipped at a number of standard deviations."""

    inverse_mean: Array
    limit: Array

    def of(self, block: Block) -> Array:
        inverse_root = np.exp(-block.offset / 2)
        return block.counts.clipped(inverse_root**2, self.inverse_mean, inverse_root, self.limit)


@dataclass(frozen=True)
class _Columns:
    """How the columns of ratios are centred and scaled, under some weights for the cells."""

    crossed: Array  # regressors × genes
    regression: Array  # regressors × genes
    scale: Array  # genes × 1

    @classmethod
    def of(cls, sums: Sums, n_batches: int, n_free: int, most: Array) -> _Columns:
        regression = regress(sums["regressors"], n_batches, sums["crossed"])
        variance = (sums["squares"] - (sums["crossed"] * regression).sum(axis=0)) / n_free
        return cls(sums["crossed"], regression, np.maximum(variance, 1 / most)[:, None] ** -0.5)


def spectral_start(problem: Problem, rank: int | None, seed: int, passes: int = _MAX_PASSES) -> Start:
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
        scaled = np.float32(columns.scale) * directions
        product = runner.sweep(blocks, _gram_product, (ratios, scaled), cell_weights)[1]["product"]
        product -= columns.crossed.T @ (columns.regression @ scaled)
        product *= columns.scale
        return product

    margin = 1 + min(_WIDE_MARGIN * n_genes / n_cells, _WIDEST_MARGIN)

    def wanted(values: Array) -> int:
        supported, _ = _count_above_noise(values, n_free, n_genes, margin)
        return rank or min(max(supported, MIN_AUTO_RANK), MAX_AUTO_RANK, n_genes)

    spectrum = _leading(multiply, n_genes, rank or MAX_AUTO_RANK, wanted, seed, passes)
    values = spectrum.values[: spectrum.width]
    rank, (above_noise, noise) = wanted(values), _count_above_noise(values, n_free, n_genes)
    detached = _is_detached(values, n_free, n_genes)
    values, axes = np.maximum(values[:rank], 1e-6 * abs(values[0]) + 1e-12), spectrum.vectors(rank)

    signal = np.maximum(values / n_genes - noise, 0.1) / (n_cells * weight.mean())
    prior = Variational(n_cells, weight, signal, np.ones(n_genes), np.eye(rank))
    loadings = axes * np.sqrt(values / n_cells) / columns.scale * prior.shrinkage
    loadings /= np.maximum(1, np.linalg.norm(loadings, axis=1, keepdims=True) / 1.5)
    prior = prior.with_factor_covariance(loadings)
    to_factors = columns.scale * axes * (np.sqrt(n_cells / values) * (1 - np.diag(prior.factor_covariance)))
    cells, _ = runner.sweep(blocks, _factors, (ratios, to_factors, columns.regression @ to_factors))
    return Start(loadings, prior, cells, above_noise, detached)


def _leading(
    multiply: Operator, size: int, most: int, wanted: Callable[[Array], int], seed: int, passes: int
) -> Spectrum:
    """Pass over the cells until the `wanted` eigenvectors, of at `most` so many, forget the seed."""
    spectrum = Spectrum.begin(multiply, size, width_for(most, LANES), seed, np.float32)
    for done in range(1, passes):
        values = spectrum.values[: spectrum.width]
        if done < _MIN_PASSES:
            spectrum = spectrum.extended()
            continue
        rank = wanted(values)  # nearly known by now, so fewer directions may do
        if (spectrum.residual_norms(rank) <= _RESIDUAL * (values[:rank] - values[-1])).all():
            break
        spectrum = spectrum.extended(width_for(rank * 3 // 2, LANES))
    return spectrum


def _count_above_noise(values: Array, n_cells: int, n_genes: int, margin: float = 1) -> tuple[int, float]:
    """How many eigenvalues pass the Marchenko-Pastur edge, and the variance of what they leave."""
    edge, count = noise_edge(n_cells, n_genes), 0
    for _ in range(10):
        noise = max(n_cells * n_genes - values[:count].sum(), 0) / max(
            (n_cells - count) * (n_genes - count), 1
        )
        count = int((values > noise * edge * margin).sum())
    return count, noise


def _is_detached(values: Array, n_cells: int, n_genes: int) -> bool:
    """Whether the first eigenvalue is twice as far from the tenth as the edge of noise would be.

    With few counts a cell, noise ends well short of the Marchenko-Pastur edge, but thins out in the same way.
    """
    expected = (1.5 * np.pi * _IN_BULK) ** (2 / 3) * tracy_widom(n_cells, n_genes)
    return len(values) >= _IN_BULK and bool(values[0] * (1 - 2 * expected) > values[_IN_BULK - 1])


def _weigh(block: Block, _: None, shared: tuple[_Ratios, tuple[Array, Array] | None]) -> tuple[Array, Sums]:
    """Weigh the cells by depth or, given the columns' centres and precisions, to give each row variance 1."""
    ratios, counts, weight = shared[0].of(block), block.counts, np.exp(block.offset)[:, None]
    squares = ratios**2
    if shared[1] is not None:
        centre, precision = shared[1]
        crossed = counts.times(ratios, (centre * precision)[:, None])
        variance = (counts.times(squares, precision[:, None]) - 2 * crossed + precision @ centre**2) / len(
            centre
        )
        weight = 1 / np.maximum(variance, 1 / (_MOST_INFLATION * weight))
    return weight.astype(np.float32), {
        "regressors": block.regressors.T @ (block.regressors * weight),
        "crossed": block.crossed(ratios, weight),
        "squares": counts.times(squares, weight, transposed=True)[:, 0],
    }


def _gram_product(block: Block, weight: Array, shared: tuple[_Ratios, Array]) -> tuple[None, Sums]:
    ratios = shared[0].of(block)
    projected = block.counts.times(ratios, shared[1]) * weight
    return None, {"product": block.counts.times(ratios, projected, transposed=True)}


def _factors(block: Block, _: None, shared: tuple[_Ratios, Array, Array]) -> tuple[Cells, Sums]:
    ratios, to_factors, regression = shared
    factors = block.counts.times(ratios.of(block), to_factors) - block.regressors @ regression
    factors *= np.exp(block.offset.clip(None, 0) / 2)[:, None]
    return Cells.at(cell_params_of(factors, block.offset)), {}
