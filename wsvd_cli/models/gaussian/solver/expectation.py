"""One sweep over the cells, at given gene-side parameters."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import State, Sums
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.solver.cells import GeneMoments, learn_block, packed_dots, score_block
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import parts

# Residuals are found as differences of sums of squares. Above these ratios, single precision loses them.
MAX_SINGLE_SIGNAL = 500  # on average over the genes, for the objective
_MAX_GENE_SIGNAL = 5000  # in any one, for its own σ²


@dataclass(frozen=True)
class Expectation:
    """What a sweep found. Sums for each gene are weighted by w_ij = 1/(s_ij² + σ_j²)."""

    means: State  # each block's posterior means
    objective: float  # everything but the gene side's prior
    moment: Array  # Σ_i E[ũ_i ũ_i']
    cross: Array  # Σ_i w_ij x_ij E ũ_i
    own_gram: Array | None  # packed Σ_i w_ij E[ũ_i ũ_i'], the part beside the background, before the factor
    level_moments: Array | None  # packed Σ_i E[ũ_i ũ_i'] for each row of the background
    square: Array  # Σ_i w_ij x_ij²
    weight: Array  # Σ_i w_ij
    weight2: Array  # Σ_i w_ij²
    residual2: Array  # Σ_i w_ij² E[(x_ij − ũ_i·ṽ_j)²]
    evidence: Array | None
    change: float
    dtype: type

    @property
    def n_cells(self) -> float:
        return float(self.moment[-1, -1])


def expect(
    problem: Problem,
    genes: Genes,
    precision: float = 1.0,
    uncertain: bool = True,
    before: tuple[Genes, Expectation] | None = None,
) -> Expectation:
    """Give every cell its posterior under a N(0, I / precision) prior, and add up."""
    dtype = problem.preprocessing.dtype if before is None else before[1].dtype
    while True:
        gene_moments = genes.moments(replace(problem.preprocessing, dtype=dtype), precision, uncertain)
        sent = gene_moments if problem.has_own else replace(gene_moments, second=gene_moments.second[:0])
        shared = (sent, *(axes.astype(gene_moments.first.dtype) for axes in _common_axes(genes, before)))
        means, sums = problem.runner.sweep(
            problem.blocks, learn_block, shared, before[1].means if before else None
        )
        found = _added_up(problem, genes, gene_moments, means, sums)
        signal = found.square / problem.count
        if dtype == np.float64 or (signal.mean() < MAX_SINGLE_SIGNAL and signal.max() < _MAX_GENE_SIGNAL):
            return found
        dtype = np.float64


def posterior_means(problem: Problem, genes: Genes, precision: float) -> Array:
    """The parameters of the problem's cells, under a N(0, I / precision) prior on their factors."""
    means, _ = problem.runner.sweep(
        problem.blocks, score_block, genes.moments(problem.preprocessing, precision)
    )
    return np.concatenate(problem.runner.gather(means))


def _added_up(
    problem: Problem, genes: Genes, gene_moments: GeneMoments, means: State, sums: Sums
) -> Expectation:
    """Join the blocks' own sums with the background's, and apply the gene factor."""
    factor = problem.preprocessing.gene_factor(genes.sigma2)
    background, dtype = problem.preprocessing.background(genes.sigma2).weights, gene_moments.first.dtype.type
    levels, own = sums.get("gram by level"), sums.get("gram")
    weight = factor * (
        (0 if own is None else parts(own).intercept)
        + (0 if levels is None else parts(levels).intercept @ background)
    )
    square, cross = factor * sums["square"], factor[:, None] * sums["cross"]
    if problem.preprocessing.weighted:
        log_weight = sums.get("log w", 0) + problem.level_sizes @ np.log(background).sum(axis=1)
        weight2 = sums.get("w²", 0) + problem.level_sizes @ background**2
        residual2 = sums["w² residual"] + _background_dots(
            background**2, sums.get("w² by level"), gene_moments
        )
    else:
        log_weight, weight2 = problem.count @ np.log(factor), factor * weight
        fitted = 0 if own is None else packed_dots(own, gene_moments.second)
        fitted += _background_dots(background, levels, gene_moments)
        residual2 = factor * (square - 2 * np.einsum("ij,ij->i", cross, genes.mean) + fitted)
    objective = sums["objective"] + (log_weight - square.sum() - problem.count.sum() * np.log(2 * np.pi)) / 2
    if genes.offsets is not None:
        objective += genes.offsets.objective
        residual2 += weight2 * genes.offsets.misfit
    return Expectation(
        means=means,
        objective=float(objective),
        moment=cholesky.unpack(sums["moment"]),
        cross=cross,
        own_gram=None if own is None else own.astype(dtype, copy=False),
        level_moments=levels,
        square=square,
        weight=weight,
        weight2=weight2,
        residual2=residual2,
        evidence=sums.get("evidence"),
        change=_change(sums, problem.shape[0]),
        dtype=dtype,
    )


def _background_dots(weights: Array, level_moments: Array | None, gene_moments: GeneMoments) -> Array | int:
    """Σ_levels weight_lj · trace(moment_l E[ṽ_j ṽ_j']), with the gene factor."""
    if level_moments is None:
        return 0
    doubled = 2 * level_moments
    doubled[:, cholesky.diagonal(cholesky.side(doubled))] /= 2
    return np.einsum("lj,jl->j", weights, gene_moments.second @ doubled.T.astype(gene_moments.second.dtype))


def _common_axes(genes: Genes, before: tuple[Genes, Expectation] | None) -> tuple[Array, Array]:
    """Maps from the new and the old posterior means to the new fit's axes, in units of each gene's noise."""
    maps = (np.eye(genes.rank), np.eye(genes.rank))
    if before is not None:
        unit = np.sqrt(before[1].weight / before[1].n_cells)[:, None]
        basis, triangle = np.linalg.qr(genes.loadings * unit)
        maps = (triangle.T, (before[0].loadings * unit).T @ basis)
    new, old = (np.pad(axes, ((0, int(genes.cell_intercept)), (0, 0))) for axes in maps)
    return new, old


def _change(sums: Sums, n_cells: int) -> float:
    """How far the scores moved. Each axis counts by its standard deviation, so that none hides the rest."""
    sd = np.sqrt(sums["size"] + 1e-6 * n_cells)
    return float(np.sqrt((sums["moved"] / sd).sum() / sd.sum())) if len(sd) else 0.0
