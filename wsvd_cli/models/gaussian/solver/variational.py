"""The variational form, which estimates the penalty, and chooses the rank for every form."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.events import log, stage
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.alternating import Point, Solver
from wsvd_cli.models.gaussian.solver.expectation import expect
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.priors import Learned
from wsvd_cli.models.gaussian.solver.start import Null, first_guess, fit_null
from wsvd_cli.models.result import MIN_AUTO_RANK

_ENOUGH_VALUES = 200  # for a gene's own σ² to need no help from the others
_SPARE_FACTORS = 6
_NEARLY_ALL = 0.8  # starting with so many of the factors saves less than a second start would cost
_FIRST_WHEN_SCATTERED = 20
_RANK_TOLERANCE = 0.02  # the solver goes on at any tolerance while a factor's fate is open


def fit_variational(problem: Problem, null: Null, rank: int, options: Options) -> tuple[Solver, Point, Trace]:
    """The fit of `rank` factors, or with `auto` of at most so many; and a solver that can go on from it.

    With many cells, the many steps that weak factors need are taken on a sample.
    """
    if sample := problem.sample(options.seed):
        solver, point, _ = _fit(sample, fit_null(sample, options), rank, options)
        solver = replace(solver, problem=problem)
        with stage("fit all cells"):
            return solver, *solver.run(point.genes, point.prior)
    return _fit(problem, null, rank, options)


def _fit(problem: Problem, null: Null, rank: int, options: Options) -> tuple[Solver, Point, Trace]:
    start = _chosen_under_unequal_noise(problem, null, rank, options) if options.rank is None else None
    solver = Solver(problem, null.noise, options)
    with stage("fit"):
        if start is not None:
            prior = Learned(np.ones(start.rank), np.ones(problem.shape[1]), None)
            return solver, *replace(solver, prune=True).run(start, prior)
        point, trace = _climb(problem, null, rank, options)
        _report_support(point)
        if null.noise.per_gene and problem.count.min() < _ENOUGH_VALUES:
            return _with_moderated_noise(solver, point)
    return solver, point, trace


def _with_moderated_noise(solver: Solver, point: Point) -> tuple[Solver, Point, Trace]:
    """Few values leave a gene's own σ² unsure, so learn its prior from all the genes, and go on."""
    problem, genes, found = solver.problem, point.genes, point.found
    assert isinstance(point.prior, Learned)
    # The share of E r² that is not the posteriors' variance is the share of the degrees of freedom left.
    left = expect(problem, genes.with_loadings(genes.loadings), uncertain=False).residual2 / found.residual2
    freedom = np.maximum(genes.sigma2**2 * found.weight2 * np.minimum(left, 1), 0.01)
    solver = replace(solver, noise=solver.noise.moderated(genes.sigma2, problem.count, freedom))
    prior = replace(point.prior, scale_guess=solver.noise.variance / solver.noise.variance.mean())
    return solver, *solver.run(genes, prior)


def choose_rank(problem: Problem, null: Null, most: int, options: Options) -> Genes:
    """The factors that the data support, as a start for another form."""
    if sample := problem.sample(options.seed):
        problem, null = sample, fit_null(sample, options)
    if start := _chosen_under_unequal_noise(problem, null, most, options):
        return start
    with stage("choose the rank"):
        point, _ = _climb(problem, null, most, replace(options, tol=max(options.tol, _RANK_TOLERANCE)))
    _report_support(point)
    return replace(point.genes, covariance=None)


def _chosen_under_unequal_noise(problem: Problem, null: Null, most: int, options: Options) -> Genes | None:
    """For a fit with one σ², the factors found with a σ² for each gene; None unless those really differ.

    Under one σ², each noisy gene would pass for a factor.
    """
    if not null.noise.common:
        return None
    options = replace(options, noise="gene", tol=max(options.tol, _RANK_TOLERANCE))
    with stage("compare the genes' noise"):
        null = fit_null(problem, options)
        point, _ = _climb(problem, null, most, options)
    if not null.noise.differs(point.genes.sigma2, point.found, problem.count):
        return None
    _report_support(point)
    return replace(point.genes, sigma2=np.full(problem.shape[1], point.sigma2), covariance=None)


def _climb(problem: Problem, null: Null, rank: int, options: Options) -> tuple[Point, Trace]:
    """`auto` begins with a few more factors than stand out, and again with `rank` if too few go."""
    start = first_guess(problem, null, rank, options)
    guess = null.noise.variance / null.noise.variance.mean() if null.noise.per_gene else None
    solver = Solver(problem, null.noise, options, prune=options.rank is None)
    first = start.clear * 5 // 4 + _SPARE_FACTORS
    if first > _NEARLY_ALL * rank:
        first = rank
    if problem.has_own and not problem.dense:  # among scattered values, single genes stand out as factors do
        first = min(first, _FIRST_WHEN_SCATTERED)
    for tried in (options.rank or first, rank):
        prior = Learned(np.ones(tried), np.ones(problem.shape[1]) if guess is None else guess, guess)
        point, trace = solver.run(start.shrunk(tried), prior)
        if tried == rank or point.rank < tried - 1:
            break
    if null.noise.per_gene and start.clear == 0 and point.rank <= MIN_AUTO_RANK:
        # The genes' own prior scales fit themselves to any factor, and lend it some support.
        point = replace(point, support=np.zeros(point.rank))
    return point, trace


def _report_support(point: Point) -> None:
    assert point.support is not None
    supported, rank = int((point.support > 0).sum()), point.rank
    if supported == 0:
        log.warning("Found no structure beyond noise: the %d components mean nothing.", rank)
    elif supported < rank:
        log.info("The data support %d of the %d components; the others are mostly noise.", supported, rank)
