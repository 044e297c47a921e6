"""Fit the count model: choose what to fit, start, iterate, and put the result in standard form."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from wsvd_cli.engine.loop import Trace, iterate
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.events import log, muted, stage
from wsvd_cli.models.counts.design import Coding
from wsvd_cli.models.counts.finishing import embedded
from wsvd_cli.models.counts.likelihood.dispersion import Dispersion
from wsvd_cli.models.counts.problem import Problem, cells_of, positions
from wsvd_cli.models.counts.selection import Selection, select
from wsvd_cli.models.counts.solver.iteration import Point, Solver
from wsvd_cli.models.counts.solver.prior import Prior, Ridge, Variational
from wsvd_cli.models.counts.solver.sampling import carry_over, choose_samples
from wsvd_cli.models.counts.solver.start import Start, spectral_start
from wsvd_cli.models.counts.solver.steps import MOMENTUM
from wsvd_cli.models.counts.solver.totals import with_totals_limited
from wsvd_cli.models.counts.state import State
from wsvd_cli.models.counts.summary import summarise
from wsvd_cli.models.genes import DEFAULT_GENES, overdispersed_genes, variable_genes
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK, Fit
from wsvd_cli.models.stats import MatrixStats

MAX_RANK = 200
_TOLERANCE = {Variational: 0.01, Ridge: 0.005}
_SAMPLE_PASSES, _SAMPLE_ITERATIONS = 5, 4  # a sample's own error outweighs what more would gain
_LAST_TOLERANCE = 0.04  # after a sample, whose error one iteration cuts to about a fifth


@dataclass(frozen=True)
class Options:
    """The settings of a fit. None stands for automatic."""

    rank: int | None = None
    genes: int | Literal["all"] | None = None
    dispersion: Literal["gene", "common", "none"] = "gene"
    penalty: float | None = None
    cell_intercept: bool = True
    min_counts: float | None = None
    max_iter: int = 200
    tol: float | None = None
    seed: int = 0


def fit(runner: Runner, data: Data, options: Options) -> Fit[State]:
    """Fit the counts in `data`."""
    source, design = data.source, data.design
    if design.size_factors is not None:  # a free intercept would undo them
        options = replace(options, cell_intercept=False)
    with stage("choosing genes"):
        genes = partial(_choose_genes, options)
        chosen = select(runner, source, data.stats, data.eligible, genes, options.min_counts, data.samples)
        coding = Coding.of(
            design, chosen.cell_total, chosen.cells, labels_are_batches=options.penalty is None
        )
        _check_size(runner, chosen, coding, options.rank)
        inputs = coding.inputs(design, chosen.cell_total).rows(chosen.cells)
        position = positions(np.flatnonzero(chosen.genes), source.shape[1])
        problem = Problem(runner, cells_of(source, chosen.cells), inputs, position)
    with stage("fitting"):
        solver, point, trace = _climb(problem, options)
        if options.dispersion != "none":
            point = with_totals_limited(problem, point)
        found, weight = summarise(solver, point, trace, chosen, design, coding), point.sums.fisher_weight
        del point  # the embedding needs the room that its cells take
        return embedded(problem, found, weight / problem.n_cells, options.rank or MAX_AUTO_RANK)


def _choose_genes(options: Options, stats: MatrixStats) -> Array:
    """A fixed penalty spends components on rare markers, so it goes by deviance, as GLM-PCA does."""
    if options.genes == "all":
        return variable_genes(stats, None)
    if options.penalty is not None:
        return variable_genes(stats, options.genes or DEFAULT_GENES)
    return overdispersed_genes(stats, options.genes)


def _check_size(runner: Runner, chosen: Selection, coding: Coding, rank: int | None) -> None:
    n_cells, n_genes = int(chosen.cells.sum()), int(chosen.genes.sum())
    if rank and rank > min(n_genes, MAX_RANK):
        why = f"the {n_genes:,} genes that are fitted" if rank > n_genes else f"the limit of {MAX_RANK}"
        raise DataError(f"A rank of {rank:,} is more than {why}. Choose a lower `rank`.")
    width = (rank or MAX_AUTO_RANK) + 2 + len(coding.covariate_scale)
    per_gene = 8 * (width + 16 + 2 * len(coding.batch_levels))
    # Each cell has up to seven rows of that width at once, as the fit is summarised and embedded.
    runner.require(n_cells * (28 * width + 100) + 12 * n_genes * per_gene, 2 * n_genes * per_gene)


def _climb(problem: Problem, options: Options) -> tuple[Solver, Point, Trace]:
    if options.penalty is None and options.tol is None and (found := _begin_from_samples(problem, options)):
        solver, point = found
        return solver, *iterate(
            point, solver.advance, max_iter=options.max_iter, tol=_LAST_TOLERANCE, patience=1
        )
    if options.rank is None and options.penalty is not None:
        solver, point = _begin_from_default(problem, options, options.penalty)
    else:
        solver, point = _begin(problem, spectral_start(problem, options.rank, options.seed), options)
    tol = options.tol if options.tol is not None else _TOLERANCE[type(point.prior)]
    return solver, *iterate(
        point, solver.advance, max_iter=options.max_iter, tol=tol, min_iter=solver.min_iter
    )


def _begin_from_default(problem: Problem, options: Options, penalty: float) -> tuple[Solver, Point]:
    """The default fit gives the rank, and the start. Maximum likelihood keeps its own start."""
    log.info("Choosing the rank by empirical Bayes, before fitting with the given penalty.")
    _, point, _ = _climb(problem, replace(options, penalty=None))
    options, loadings = replace(options, rank=point.rank), point.genes.loadings
    if not penalty:
        return _begin(problem, spectral_start(problem, point.rank, options.seed), options)
    solver, prior = _solver(problem, options), Ridge(penalty, loadings.shape)
    return solver, solver.start(point.genes, point.dispersion, prior, point.cells, loadings.T @ loadings)


def _begin_from_samples(problem: Problem, options: Options) -> tuple[Solver, Point] | None:
    """None if the cells are too few, or their structure too faint, for a sample to stand for them."""
    if not (samples := choose_samples(problem, options.seed)):
        return None
    sample = problem.rows(samples[0])
    start = spectral_start(sample, options.rank, options.seed, _SAMPLE_PASSES)
    if start.above_noise < MIN_AUTO_RANK:
        return None
    solver, point = _begin(sample, start, options)
    with muted():  # it ends before the final test of the factors' worth, which more cells may pass
        point, _ = iterate(point, solver.advance, max_iter=_SAMPLE_ITERATIONS, tol=0)
    larger = [_solver(part, options, momentum=0) for part in (*map(problem.rows, samples[1:]), problem)]
    return larger[-1], carry_over(point, sample, larger)


def _solver(problem: Problem, options: Options, momentum: float = MOMENTUM) -> Solver:
    return Solver(
        problem, cell_intercept=options.cell_intercept, drop_factors=options.rank is None, momentum=momentum
    )


def _begin(problem: Problem, start: Start, options: Options) -> tuple[Solver, Point]:
    dispersion = Dispersion.by_moments(
        options.dispersion, problem.table, problem.mean**2 * np.exp(2 * problem.inputs.offset).sum()
    )
    genes = problem.null_genes(dispersion.sigma2, start.loadings.shape[1])
    genes.effects[:, 0] -= np.minimum((start.loadings**2).sum(axis=1), 1) / 2  # keeps the mean of exp(η)
    prior: Prior = start.prior.weighted(problem.weight(dispersion.sigma2))
    if options.penalty is not None:
        prior = Ridge(options.penalty, start.loadings.shape)
    solver, genes = _solver(problem, options), replace(genes, loadings=start.loadings)
    return solver, solver.start(genes, dispersion, prior, start.cells, start.loadings.T @ start.loadings)
