"""Where a fit begins: the model without factors, then the closed form on mean-filled data."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.models.gaussian.expectation import Genes, expect
from wsvd_cli.models.gaussian.noise import LEAST_SHARE, Noise
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.problem import Problem
from wsvd_cli.models.gaussian.spectrum import Covariance, Spectrum, noise_level, supported_rank

_NULL_STEPS = 2
_MAX_PASSES = 5
_CLOSE_ENOUGH = 0.1


@dataclass(frozen=True)
class Null:
    """The model with no factors."""

    centre: Array
    variance: Array  # weighted, about the centre
    noise: Noise
    sigma2: Array
    weight: Array  # the mean of w_ij over all cells, missing or not
    residual2: Array  # the mean of w_ij² (x_ij − μ_j)²

    def covariance(self, problem: Problem, dtype: type) -> tuple[Covariance, float]:
        """The covariance of the weighted residuals, scaled to unit noise, and its trace."""
        alike = not (problem.reading.weighted or self.noise.per_gene)
        scale = (np.full_like(self.weight, self.weight.mean()) if alike else self.weight) ** -0.5
        return Covariance(problem, self.sigma2, self.centre, scale, dtype), float(self.residual2 @ scale**2)


def fit_null(problem: Problem, options: Options) -> Null:
    """Each gene's weighted mean, and the σ² that accounts for all the rest."""
    n_cells, n_genes = problem.shape
    weighted = problem.reading.weighted
    centre, sigma2 = np.zeros(n_genes), np.full(n_genes, problem.error_variance if weighted else 1.0)
    for step in range(_NULL_STEPS + 1 if weighted else 1):
        found = expect(problem, Genes(centre[:, None], sigma2))
        centre = found.cross[:, 0] / found.weight if options.center else centre
        mean_square = found.square / found.weight
        variance = np.where(mean_square - centre**2 > 1e-13 * mean_square, mean_square - centre**2, 0)
        if not variance.any():
            raise DataError("No gene varies from cell to cell, so there is nothing to fit.")
        typical = np.where(variance > 0, variance, np.median(variance[variance > 0]))
        noise = Noise(typical, options.sigma2 is not None, options.noise == "gene" and options.sigma2 is None)
        if weighted and step < _NULL_STEPS:
            sigma2 = Noise(typical, per_gene=noise.per_gene).step(sigma2, found)
    if weighted:
        return Null(centre, variance, noise, sigma2, found.weight / n_cells, found.residual2 / n_cells)
    sigma2 = typical if noise.per_gene else np.full(n_genes, np.average(variance, weights=problem.count))
    weight = problem.count / n_cells / sigma2
    return Null(centre, variance, noise, sigma2, weight, weight * variance / sigma2)


def first_guess(problem: Problem, null: Null, rank: int, options: Options, *, generous: bool) -> Genes:
    """`rank` factors from a few passes. With `generous`, some of them are expected to be noise."""
    n_cells, n_genes = problem.shape
    covariance, total = null.covariance(problem, problem.reading.dtype)
    spectrum = Spectrum.begin(covariance, rank, options.seed)
    for passes in range(1, _MAX_PASSES + 1):
        kept = supported_rank(spectrum.values[:rank], total, problem.shape) if generous else rank
        if passes == _MAX_PASSES or (passes > 1 and spectrum.error(max(kept, 1)) < _CLOSE_ENOUGH):
            break
        spectrum = spectrum.extended()
    level = max(noise_level(spectrum.values[:kept], total, n_genes), LEAST_SHARE)
    signal = np.maximum(spectrum.values[:rank] - level, 0.1 * level * np.sqrt(n_genes / n_cells))
    loadings = spectrum.vectors[:, :rank] * np.sqrt(signal) * covariance.scale[:, None]
    if options.sigma2 is not None:
        sigma2 = np.full(n_genes, float(options.sigma2))
    else:
        sigma2 = null.sigma2 * np.clip(level, 0.1 if problem.reading.weighted else 0, 1)
    return Genes(np.column_stack([loadings, null.centre]), sigma2)
