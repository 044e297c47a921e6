"""The two fits, from the options to the result."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.events import log, stage
from wsvd_cli.models.gaussian.data.problem import Problem, build_problem
from wsvd_cli.models.gaussian.gaps.learning import Missingness, learn_gaps
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.alternating import Point, Solver
from wsvd_cli.models.gaussian.solver.closed_form import closed_form
from wsvd_cli.models.gaussian.solver.em import check_em, fit_em
from wsvd_cli.models.gaussian.solver.expectation import posterior_means
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.priors import Prior, Ridge
from wsvd_cli.models.gaussian.solver.start import Null, first_guess, fit_null
from wsvd_cli.models.gaussian.solver.variational import choose_rank, fit_variational
from wsvd_cli.models.gaussian.state import State
from wsvd_cli.models.gaussian.summary import Solution, as_fit
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import MAX_AUTO_RANK, MIN_AUTO_RANK, Fit
from wsvd_cli.models.stats import measure_matrix

_OFFSET_ARRAYS = 6  # of a block's cells × genes, while offsets are taken off or refitted


def fit_weighted(runner: Runner, data: Data, options: Options) -> Fit[State]:
    """Weighted SVD."""
    data = _with_eligible_totals(runner, data)
    problem, null, rank = _prepare(runner, data, options, weighted_model=True)
    if options.penalty is None and options.solver == "als":
        solution = _solution(*fit_variational(problem, null, rank, options))
        return as_fit(data, problem, null, solution, options.center)
    if options.penalty is None:
        log.info("`solver=em` cannot estimate the penalty, so it has none. `penalty` sets one.")
    over_sigma2 = not (problem.preprocessing.weighted or null.noise.per_gene)
    prior = Ridge(options.penalty or 0.0, over_sigma2)
    start = choose_rank(problem, null, rank, options) if options.rank is None else None
    with stage("fit"):
        if options.solver == "em":
            genes, factors, trace = fit_em(problem, null, start.rank if start else rank, prior, options)
            solution = Solution(genes, prior, null.noise, factors, trace)
        else:
            start = _balanced(
                start or first_guess(problem, null, rank, options).closed_form(), problem.shape[0]
            )
            solver = Solver(problem, null.noise, options)
            solution = _solution(solver, *solver.run(start, prior))
        return as_fit(data, problem, null, solution, options.center)


def fit_ppca(runner: Runner, data: Data, options: Options) -> Fit[State]:
    """Probabilistic PCA."""
    data = _with_eligible_totals(runner, data)
    options = replace(options, sigma2=None, penalty=None, center=True, noise="common", solver="als")
    problem, null, rank = _prepare(runner, data, options, weighted_model=False)
    start = choose_rank(problem, null, rank, options) if options.rank is None else None
    rank = start.rank if start else rank
    _warn_of_loose_loadings(problem, rank)
    with stage("fit"):
        if problem.has_own or problem.preprocessing.has_offsets:
            start = start or first_guess(problem, null, rank, options).closed_form()
            solver = Solver(problem, null.noise, options)
            solution = _solution(solver, *solver.run(start, Prior()))
        else:
            genes, trace = closed_form(problem, null, rank, options)
            solution = Solution(genes, Prior(), null.noise, posterior_means(problem, genes, 1.0), trace)
        return as_fit(data, problem, null, solution, center=True)


def _with_eligible_totals(runner: Runner, data: Data) -> Data:
    """Features that are left out must sway neither depth nor the choice of genes."""
    if data.eligible is None:
        return data
    return replace(data, stats=measure_matrix(runner, data.source, data.eligible))


def _prepare(runner: Runner, data: Data, options: Options, weighted_model: bool) -> tuple[Problem, Null, int]:
    """The blocks, the model without factors, and the rank asked for or the most that `auto` may keep."""
    with stage("prepare"):
        problem = build_problem(runner, data, options, weighted_model=weighted_model)
        if problem.preprocessing.has_offsets and not options.center:
            raise UsageError(
                "`batch` and `cell_intercept` need a mean for each gene. Leave out `center=false`."
            )
        if options.solver == "em":
            check_em(options, problem)
        rank = _starting_rank(problem, options)
        problem.require(rank, _OFFSET_ARRAYS * problem.preprocessing.has_offsets)
        return problem, fit_null(problem, options), rank


def _starting_rank(problem: Problem, options: Options) -> int:
    n_cells, n_genes = problem.shape
    if n_cells < 2:
        raise DataError("Only one cell has observed values, and a fit needs at least two.")
    free_genes = n_genes - options.cell_intercept
    most = min(n_cells, free_genes)
    if (rank := options.rank or 1) > most:
        raise DataError(
            f"A rank of {rank} is more than {n_cells:,} cells × {n_genes:,} genes can hold. "
            f"Ask for at most {most}."
        )
    free_cells = n_cells - max(problem.inputs.n_batches, 1)
    return options.rank or min(MAX_AUTO_RANK, max(min(free_cells, free_genes) - 1, min(most, MIN_AUTO_RANK)))


def _solution(solver: Solver, point: Point, trace: Trace) -> Solution:
    """The forms that have a posterior for each cell go on to learn why values are missing."""
    missingness = Missingness()
    if point.prior.uncertain_cells:
        point, trace, missingness = learn_gaps(solver, point, trace)
    if missingness.completed is None:
        cell_params = np.concatenate(solver.problem.runner.gather(point.found.means))
    else:
        cell_params = posterior_means(missingness.completed, point.genes, 1.0)
    return Solution(point.genes, point.prior, solver.noise, cell_params, trace, missingness)


def _balanced(genes: Genes, n_cells: int) -> Genes:
    """From E[uu'] = I to U'U = V'V, where the ridge penalty is least."""
    power = np.maximum(np.square(genes.loadings).sum(axis=0), np.finfo(float).tiny * n_cells)
    return genes.with_loadings(genes.loadings * (n_cells / power) ** 0.25)


def _warn_of_loose_loadings(problem: Problem, rank: int) -> None:
    """Without a prior, a gene's loadings and mean pass through as many values as they number."""
    if problem.has_own and (loose := np.count_nonzero(problem.count <= rank + 1)):
        log.warning(
            "%s genes have at most %d observed values, too few to settle their loadings, which may distort "
            "the components. Weighted SVD with `noise=gene` shrinks such loadings.",
            f"{loose:,}",
            rank + 1,
        )
