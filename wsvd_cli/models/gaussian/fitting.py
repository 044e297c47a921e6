"""The two fits, from the options to the result."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError
from wsvd_cli.events import log, stage
from wsvd_cli.models.gaussian.data.problem import Problem, build_problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.alternating import Point, Solver
from wsvd_cli.models.gaussian.solver.closed_form import closed_form
from wsvd_cli.models.gaussian.solver.em import check_em, fit_em
from wsvd_cli.models.gaussian.solver.expectation import Genes
from wsvd_cli.models.gaussian.solver.priors import Prior, Ridge
from wsvd_cli.models.gaussian.solver.start import first_guess, fit_null
from wsvd_cli.models.gaussian.solver.variational import choose_rank, fit_variational
from wsvd_cli.models.gaussian.state import State
from wsvd_cli.models.gaussian.summary import Solution, as_fit, posterior_means
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK, Fit
from wsvd_cli.models.stats import measure_matrix


def fit_weighted(runner: Runner, data: Data, options: Options) -> Fit[State]:
    """Weighted SVD."""
    data = _with_eligible_totals(runner, data)
    sources = [data.source] if data.errors is None else [data.source, data.errors]
    with stage("prepare"):
        problem = build_problem(runner, sources, data.stats, options, data.eligible, weighted_model=True)
        if options.solver == "em":
            check_em(options, problem.shape[1])
        rank = _starting_rank(problem, options)
        null = fit_null(problem, options)
    if options.penalty is None and options.solver == "als":
        solution = _solution(problem, *fit_variational(problem, null, rank, options))
        return as_fit(data, problem, null, solution, options.center)
    if options.penalty is None:
        log.info("`solver=em` cannot estimate the penalty, so it has none. `penalty` sets one.")
    prior = Ridge(
        options.penalty or 0.0, over_sigma2=not (problem.preprocessing.weighted or null.noise.per_gene)
    )
    start = choose_rank(problem, null, rank, options) if options.rank is None else None
    with stage("fit"):
        if options.solver == "em":
            rank = rank if start is None else start.loadings.shape[1]
            genes, factors, trace = fit_em(problem, null, rank, prior, options)
            solution = Solution(genes, prior, factors, trace)
        else:
            start = _balanced(
                start or first_guess(problem, null, rank, options).closed_form(), problem.shape[0]
            )
            solution = _solution(problem, *Solver(problem, null.noise, options).run(start, prior))
        return as_fit(data, problem, null, solution, options.center)


def fit_ppca(runner: Runner, data: Data, options: Options) -> Fit[State]:
    """Probabilistic PCA."""
    data = _with_eligible_totals(runner, data)
    options = replace(options, sigma2=None, penalty=None, center=True, noise="common")
    with stage("prepare"):
        problem = build_problem(
            runner, [data.source], data.stats, options, data.eligible, weighted_model=False
        )
        rank = _starting_rank(problem, options)
        null = fit_null(problem, options)
    start = choose_rank(problem, null, rank, options) if options.rank is None else None
    rank = rank if start is None else start.loadings.shape[1]
    _warn_of_loose_loadings(problem, rank)
    with stage("fit"):
        if problem.has_own:
            start = start or first_guess(problem, null, rank, options).closed_form()
            solution = _solution(problem, *Solver(problem, null.noise, options).run(start, Prior()))
        else:
            genes, trace = closed_form(problem, null, rank, options)
            solution = Solution(genes, Prior(), posterior_means(problem, genes, 1.0), trace)
        return as_fit(data, problem, null, solution, center=True)


def _with_eligible_totals(runner: Runner, data: Data) -> Data:
    """Features that are left out must sway neither depth nor the choice of genes."""
    if data.eligible is None:
        return data
    return replace(data, stats=measure_matrix(runner, data.source, data.eligible))


def _starting_rank(problem: Problem, options: Options) -> int:
    """The rank asked for, or the most that `auto` may keep. Also declares the memory for it."""
    n_cells, n_genes = problem.shape
    most = min(n_cells, n_genes)
    if n_cells < 2:
        raise DataError("Only one cell has observed values, and a fit needs at least two.")
    if options.rank is not None and options.rank > most:
        raise DataError(
            f"A rank of {options.rank} is more than {n_cells:,} cells × {n_genes:,} genes can hold. "
            f"Ask for at most {most}."
        )
    rank = options.rank or min(MAX_AUTO_RANK, max(min(n_cells - 2, n_genes - 1), min(most, MIN_AUTO_RANK)))
    longest = max(stop - start for start, stop in problem.blocks.spans)
    size, packed = np.dtype(problem.preprocessing.dtype).itemsize, (rank + 1) * (rank + 2) // 2
    # Scores: two iterations, and the result. Genes: the Krylov basis, or covariances and Gram matrices.
    per_gene = max(200 * (rank + 16), (4 + 4 * problem.has_own) * size * packed)
    per_thread = size * (8 * longest * rank + problem.has_own * packed * (4 * longest + 2 * n_genes))
    problem.runner.require(n_cells * rank * (2 * size + 12) + n_genes * per_gene, per_thread)
    return rank


def _solution(problem: Problem, point: Point, trace: Trace) -> Solution:
    factors = np.concatenate(problem.runner.gather(point.found.means))
    return Solution(point.genes, point.prior, factors, trace)


def _balanced(genes: Genes, n_cells: int) -> Genes:
    """From E[uu'] = I to U'U = V'V, where the ridge penalty is least."""
    power = np.maximum(np.square(genes.loadings).sum(axis=0), np.finfo(float).tiny * n_cells)
    return replace(genes, mean=genes.mean * np.append((n_cells / power) ** 0.25, 1))


def _warn_of_loose_loadings(problem: Problem, rank: int) -> None:
    """Without a prior, a gene's loadings and mean pass through as many values as they number."""
    if problem.has_own and (loose := np.count_nonzero(problem.count <= rank + 1)):
        log.warning(
            "%s genes have at most %d observed values, too few to settle their loadings, which may distort "
            "the components. Weighted SVD with `noise=gene` shrinks such loadings.",
            f"{loose:,}",
            rank + 1,
        )
