"""Where a fit begins: the model without factors, then the closed form on mean-filled data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.errors import DataError
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.entries import Entries
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.batches import Residuals
from wsvd_cli.models.gaussian.solver.cells import GeneMoments, posterior
from wsvd_cli.models.gaussian.solver.expectation import expect
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import INTERCEPT, cell_rows
from wsvd_cli.models.gaussian.solver.noise import LEAST_SHARE, Noise, shrunk_variances
from wsvd_cli.models.gaussian.solver.spectrum import Covariance, noise_level, supported_rank

_NULL_STEPS = 2
_OFFSET_STEPS = 3
_MAX_PASSES = 5
_CLOSE_ENOUGH = 0.1


@dataclass(frozen=True)
class Null:
    """The model with no factors."""

    problem: Problem  # with any offsets of cells and batches taken off the values
    genes: Genes
    centre: Array  # of those values
    variance: Array  # weighted, about the centre
    noise: Noise
    weight: Array  # the mean of w_ij over all cells, missing or not
    residual2: Array  # the mean of w_ij² (x_ij − μ_j)²

    def covariance(self, dtype: type) -> tuple[Covariance, float]:
        """The covariance of the weighted residuals, scaled to unit noise, and its trace."""
        problem = self.problem
        alike = not (problem.preprocessing.weighted or self.noise.per_gene)
        scale = (np.full_like(self.weight, self.weight.mean()) if alike else self.weight) ** -0.5
        centred = problem.preprocessing.shift is not None and not problem.preprocessing.weighted
        covariance = Covariance(problem, self.genes.sigma2, None if centred else self.centre, scale, dtype)
        return covariance, float(self.residual2 @ scale**2)


def fit_null(problem: Problem, options: Options) -> Null:
    """Any offsets of the cells and the batches in turn, and then the genes' means and σ²."""
    null = _fit_means(problem, options)
    if not problem.preprocessing.has_offsets:
        return null
    variance = shrunk_variances(null.noise.variance, problem.count)
    sigma2 = variance if null.noise.per_gene and not problem.preprocessing.weighted else null.genes.sigma2
    genes = Genes.of(null.genes.loadings, null.centre, sigma2, options.cell_intercept)
    for _ in range(_OFFSET_STEPS if options.cell_intercept else 1):
        residuals = Residuals.of(problem, expect(problem, genes).means, genes.mean, sigma2)
        genes = residuals.refitted(
            genes, residuals.between_variance(variance) if problem.inputs.n_batches else None
        )
    null = _fit_means(_residuals(problem, genes), options)
    return replace(null, genes=replace(genes.with_mu(genes.mu + null.centre), sigma2=null.genes.sigma2))


def _fit_means(problem: Problem, options: Options) -> Null:
    """Each gene's weighted mean, and the σ² that accounts for all the rest."""
    n_cells, n_genes = problem.shape
    weighted = problem.preprocessing.weighted
    centre, sigma2 = np.zeros(n_genes), np.full(n_genes, problem.error_variance if weighted else 1.0)
    for step in range(_NULL_STEPS + 1 if weighted else 1):
        found = expect(problem, Genes(centre[:, None], sigma2))
        centre = found.cross[INTERCEPT] / found.weight if options.center else centre
        mean_square = found.square / found.weight
        variance = np.where(mean_square - centre**2 > 1e-13 * mean_square, mean_square - centre**2, 0)
        if not variance.any():
            raise DataError("No gene varies from cell to cell, so there is nothing to fit.")
        typical = np.where(variance > 0, variance, np.median(variance[variance > 0]))
        noise = Noise(typical, options.sigma2 is not None, options.noise == "gene" and options.sigma2 is None)
        if weighted and step < _NULL_STEPS:
            sigma2 = Noise(typical, per_gene=noise.per_gene).step(sigma2, found)
    weight, residual2 = found.weight / n_cells, found.residual2 / n_cells
    if not weighted:
        sigma2 = typical if noise.per_gene else np.full(n_genes, np.average(variance, weights=problem.count))
        weight = problem.count / n_cells / sigma2
        residual2 = weight * variance / sigma2
    return Null(problem, Genes(centre[:, None], sigma2), centre, variance, noise, weight, residual2)


@dataclass(frozen=True)
class Guess:
    """The leading directions of the mean-filled data."""

    problem: Problem
    null: Null
    options: Options
    directions: Array  # genes × k, on the scale of the data
    values: Array  # their variances, where the null model's noise has 1
    level: float  # the mean variance in the directions that do not stand out
    clear: int  # how many stand out from the noise

    def closed_form(self) -> Genes:
        """W = U(Λ − σ²I)^½."""
        return self._genes(self.values - self.level, self.level)

    def shrunk(self, rank: int) -> Genes:
        """The first `rank` factors for the variational form: without the noise that sampling adds to them.

        With few cells that is most of a weak factor, and left in, it would pass for structure.
        """
        n_cells, n_genes = self.problem.shape
        level = self.level * n_cells / max(n_cells - self.clear - self.options.center, 1)
        if self.null.noise.per_gene:  # a noisy gene would pass for a factor too, so σ_j² comes from above
            level = 1.0
        return self._genes(self.values[:rank] - level * (1 + n_genes / n_cells), level)

    def _genes(self, signal: Array, level: float) -> Genes:
        n_cells, n_genes = self.problem.shape
        signal = np.maximum(signal, 0.1 * level * np.sqrt(n_genes / n_cells))
        sigma2 = self.null.genes.sigma2 * np.clip(level, 0.1 if self.problem.preprocessing.weighted else 0, 1)
        if self.options.sigma2 is not None:
            sigma2 = np.full(n_genes, float(self.options.sigma2))
        loadings = self.directions[:, : len(signal)] * np.sqrt(signal)
        return replace(self.null.genes.with_loadings(loadings), sigma2=sigma2)


def first_guess(problem: Problem, null: Null, rank: int, options: Options) -> Guess:
    """`rank` directions from a few passes."""
    covariance, total = null.covariance(problem.preprocessing.dtype)
    spectrum = covariance.spectrum(rank, options.seed)
    for passes in range(1, _MAX_PASSES + 1):
        clear = supported_rank(spectrum.values[:rank], total, problem.shape)
        if passes == _MAX_PASSES or (passes > 1 and spectrum.error(max(clear, 1)) < _CLOSE_ENOUGH):
            break
        spectrum = spectrum.extended()
    level = max(noise_level(spectrum.values[:clear], total, problem.shape[1]), LEAST_SHARE)
    directions = spectrum.vectors(rank) * covariance.scale[:, None]
    guess = Guess(problem, null, options, directions, spectrum.values[:rank], level, clear)
    hidden = problem.dense and problem.has_own and not null.noise.per_gene and 0 < clear < rank
    return _look_beneath(guess, covariance) if hidden else guess


def _look_beneath(guess: Guess, covariance: Covariance) -> Guess:
    """Take the directions that do not stand out from the residuals of those that do.

    Filling gaps with the mean turns part of each strong factor into noise, which hides the weak ones. The
    solver would find them too, but a pass here costs k times less than one of its iterations.
    """
    problem, clear, start, n_genes = guess.problem, guess.clear, guess.closed_form(), guess.problem.shape[1]
    residuals = _residuals(problem, start.with_loadings(start.loadings[:, :clear]))
    found = expect(residuals, Genes(np.zeros((n_genes, 1)), covariance.sigma2))
    total = float(found.residual2 @ covariance.scale**2) / problem.shape[0]
    count = len(guess.values) - clear
    spectrum = replace(covariance, problem=residuals, centre=None).spectrum(count, guess.options.seed)
    for _ in range(_MAX_PASSES):
        spectrum = spectrum.extended()
    more = supported_rank(spectrum.values[:count], total, (problem.shape[0] - clear, n_genes - clear))
    weak = spectrum.vectors(count) * covariance.scale[:, None]
    return replace(
        guess,
        directions=np.hstack([guess.directions[:, :clear], weak]),
        values=np.append(guess.values[:clear], spectrum.values[:count]),
        level=max(noise_level(spectrum.values[:more], total, n_genes - clear), LEAST_SHARE),
        clear=clear + more,
    )


def _residuals(problem: Problem, genes: Genes) -> Problem:
    """The values less what `genes` fits. Residuals of sparse values are dense, so those are not kept."""
    preprocessing = problem.preprocessing
    gene_rows: Array = genes.mean.astype(preprocessing.dtype)
    prepare = partial(_residual_block, preprocessing, genes.moments(preprocessing, 1.0), gene_rows)
    return replace(problem, blocks=problem.inputs.load(problem.runner, prepare, keep=problem.dense))


def _residual_block(
    preprocessing: Preprocessing,
    gene_moments: GeneMoments,
    gene_rows: Array,
    rows: Rows,
    errors: Rows | None = None,
    batch: Array | None = None,
) -> Block:
    weighed = gene_moments.weigh(preprocessing.block(rows, errors, batch))
    entries = Entries(weighed.block)
    return entries.less(entries.products(cell_rows(posterior(weighed, gene_moments).mean), gene_rows))
