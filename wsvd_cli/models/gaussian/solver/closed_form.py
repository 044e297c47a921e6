"""PPCA of complete data (Tipping and Bishop, 1999): W = U(Λ − σ²I)^½, and σ² is the mean of the rest."""

from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.models.eigen import Spectrum
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.expectation import MAX_SINGLE_SIGNAL
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.noise import LEAST_SHARE
from wsvd_cli.models.gaussian.solver.spectrum import noise_level
from wsvd_cli.models.gaussian.solver.start import Null


@dataclass(frozen=True)
class _Point:
    """The most likely model whose loadings lie in the subspace found so far."""

    spectrum: Spectrum
    rank: int
    sigma2: float
    objective: float
    change: float


def closed_form(problem: Problem, null: Null, rank: int, options: Options) -> tuple[Genes, Trace]:
    """The fit, in double precision if single turns out too coarse for its noise."""
    genes, trace = _solve(problem, null, rank, options, problem.preprocessing.dtype)
    mean_square = null.variance + null.centre**2
    if problem.preprocessing.dtype == np.float32 and mean_square.mean() > MAX_SINGLE_SIGNAL * genes.sigma2[0]:
        return _solve(problem, null, rank, options, np.float64)
    return genes, trace


def _solve(problem: Problem, null: Null, rank: int, options: Options, dtype: type) -> tuple[Genes, Trace]:
    n_cells, n_genes = problem.shape
    covariance, total = null.covariance(dtype)
    unit = null.genes.sigma2[0]  # the operator is the covariance over this

    def assess(spectrum: Spectrum) -> _Point:
        values = spectrum.values[:rank]
        level = max(noise_level(values, total, n_genes), LEAST_SHARE)
        modelled = np.maximum(values, level)
        log_determinant = np.log(unit * modelled).sum() + (n_genes - rank) * np.log(unit * level)
        misfit = (values / modelled).sum() + max(total - values.sum(), 0) / level
        likelihood = -n_cells / 2 * (n_genes * np.log(2 * np.pi) + log_determinant + misfit)
        return _Point(spectrum, rank, unit * level, float(likelihood), spectrum.error(rank))

    def advance(point: _Point, retries: int) -> _Point:
        if retries:  # a larger subspace can lose only by rounding
            return replace(point, change=0.0)
        return assess(point.spectrum.extended())

    start = assess(covariance.spectrum(rank, options.seed))
    point, trace = iterate(start, advance, max_iter=options.max_iter, tol=options.tol)
    signal = np.maximum(unit * point.spectrum.values[: point.rank] - point.sigma2, LEAST_SHARE * point.sigma2)
    loadings = point.spectrum.vectors(point.rank) * np.sqrt(signal)
    genes = Genes.of(loadings, null.centre, np.full(n_genes, point.sigma2))
    return genes, trace
