"""Fit genes that a fit of format 1 left out. It kept no tallies of them, so they are read from its cells."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.loop import iterate
from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.counts.design import CellInputs
from wsvd_cli.models.counts.likelihood.dispersion import Dispersion
from wsvd_cli.models.counts.likelihood.parameters import INTERCEPT, Genes
from wsvd_cli.models.counts.problem import Problem, cells_of, positions
from wsvd_cli.models.counts.solver.cells import Cells, measure
from wsvd_cli.models.counts.solver.iteration import CAUTION, Point, Solver
from wsvd_cli.models.counts.solver.prior import Prior, Variational
from wsvd_cli.models.counts.solver.sums import SweepSums
from wsvd_cli.models.counts.state import State, stored_prior
from wsvd_cli.models.result import Fit

_TOLERANCE = 0.01  # root mean square change of η
_MAX_ITER = 50


def fit_more_genes(
    runner: Runner, source: RowSource, inputs: CellInputs, cell_params: Array, fit: Fit[State], genes: Array
) -> tuple[Genes, Prior]:
    """The columns `genes`, under the fit's own priors, so that none depends on which others are asked for."""
    used, to_embedding = fit.cells_used, fit.state.to_embedding
    inputs = replace(inputs, offset=cell_params[INTERCEPT].astype(np.float64)).rows(used)
    problem = Problem(runner, cells_of(source, used), inputs, positions(genes, source.shape[1]))
    kind = {"gene": "about the centre", "common": "fixed", "none": "none"}[fit.state.dispersion]
    dispersion = Dispersion.equal(kind, problem.table, np.exp(fit.state.log_sigma2_centre))
    prior = stored_prior(fit, problem.weight(dispersion.sigma2), np.ones(len(genes)))
    solver = Solver(problem, cell_intercept=False, drop_factors=False)

    def advance(point: Point, retries: int) -> Point:
        step_scale = CAUTION**retries
        moved = solver.step_genes(point, step_scale)
        prior = moved.prior
        if isinstance(prior, Variational):
            prior = prior.with_gene_scale(moved.genes.loadings**2)
        curvature = point.curvature.following(point.sums, np.eye(len(to_embedding)), to_embedding.T)
        sums = SweepSums(**runner.sweep(problem.blocks, measure, (moved.genes, curvature), point.cells)[1])
        step = moved.step_state.step[:, moved.genes.columns.loadings]
        change = np.sqrt(np.vecdot(step @ sums.moment, step).mean() / problem.n_cells) / step_scale
        return replace(moved, prior=prior, curvature=curvature, sums=sums, change=float(change))

    cells = [Cells.at(rows) for rows in runner.split(problem.blocks, cell_params[used])]
    null = problem.null_genes(dispersion.sigma2, fit.rank)
    point = solver.start(null, dispersion, prior, cells, to_embedding @ to_embedding.T)
    point, _ = iterate(point, advance, max_iter=_MAX_ITER, tol=_TOLERANCE)
    return point.genes, point.prior
