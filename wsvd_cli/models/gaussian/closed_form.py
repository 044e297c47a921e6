"""PPCA of complete data (Tipping and Bishop, 1999): W = U(Λ − σ²I)^½, and σ² is the mean of the rest."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.models.gaussian.expectation import MAX_SINGLE_SIGNAL, Genes
from wsvd_cli.models.gaussian.noise import LEAST_SHARE
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.problem import Problem
from wsvd_cli.models.gaussian.spectrum import Spectrum, noise_level, supported_rank
from wsvd_cli.models.gaussian.start import Null
from wsvd_cli.models.result import MIN_AUTO_RANK


@dataclass(frozen=True)
class _Point:
    """The most likely model whose loadings lie in the subspace found so far."""

    spectrum: Spectrum
    rank: int
    supported: int
    sigma2: float
    objective: float
    change: float


def closed_form(
    problem: Problem, null: Null, rank: int, options: Options, *, choose: bool
) -> tuple[Genes, Trace, int]:
    """The fit, and how many factors the data support. With `choose`, `rank` is only the most to keep."""
    genes, trace, supported = _solve(problem, null, rank, options, choose, problem.reading.dtype)
    mean_square = null.variance + null.centre**2
    if problem.reading.dtype == np.float32 and mean_square.mean() > MAX_SINGLE_SIGNAL * genes.sigma2[0]:
        return _solve(problem, null, rank, options, choose, np.float64)
    return genes, trace, supported


def _solve(
    problem: Problem, null: Null, most: int, options: Options, choose: bool, dtype: type
) -> tuple[Genes, Trace, int]:
    n_cells, n_genes = problem.shape
    covariance, total = null.covariance(problem, dtype)
    unit = null.sigma2[0]  # the operator is the covariance over this

    def assess(spectrum: Spectrum, at_least: int) -> _Point:
        supported = supported_rank(spectrum.values[:most], total, problem.shape)
        rank = max(supported, at_least)
        level = max(noise_level(spectrum.values[:rank], total, n_genes), LEAST_SHARE)
        values = spectrum.values[:rank]
        modelled = np.maximum(values, level)
        log_determinant = np.log(unit * modelled).sum() + (n_genes - rank) * np.log(unit * level)
        misfit = (values / modelled).sum() + max(total - values.sum(), 0) / level
        likelihood = -n_cells / 2 * (n_genes * np.log(2 * np.pi) + log_determinant + misfit)
        return _Point(spectrum, rank, supported, unit * level, float(likelihood), spectrum.error(rank))

    def advance(point: _Point, retries: int) -> _Point:
        if retries:  # a larger subspace can lose only by rounding
            return replace(point, change=0.0)
        return assess(point.spectrum.extended(), point.rank)

    start = assess(
        Spectrum.begin(covariance, most, options.seed), min(MIN_AUTO_RANK, most) if choose else most
    )
    point, trace = iterate(start, advance, max_iter=options.max_iter, tol=options.tol)
    signal = np.maximum(unit * point.spectrum.values[: point.rank] - point.sigma2, LEAST_SHARE * point.sigma2)
    loadings = point.spectrum.vectors[:, : point.rank] * np.sqrt(signal)
    genes = Genes(np.column_stack([loadings, null.centre]), np.full(n_genes, point.sigma2))
    return genes, trace, point.supported
