"""How many of the fitted factors the counts support, and whether they hold any structure at all."""

from dataclasses import replace

import numpy as np
from numpy.polynomial.legendre import legvander

from wsvd_cli.engine.source import Array
from wsvd_cli.events import log
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.solver.iteration import Point
from wsvd_cli.models.counts.solver.prior import Variational
from wsvd_cli.models.counts.solver.start import spectral_start

_DEPTH_TERMS, _CELLS_PER_TERM = 8, 50
_BEYOND_DOUBT = 3.0  # a factor's worth apart from depth; one that is fitted to noise is worth about 1


def report_support(problem: Problem, point: Point, cell_params: Array) -> int:
    """Say so if the data support fewer factors than were fitted, or none that is more than depth."""
    prior, moment = point.prior, point.sums.moment
    if not isinstance(prior, Variational):
        return point.rank
    worth, depth = prior.worth(moment, point.genes.loadings), _depth_terms(problem.inputs.offset)
    by_depth = np.square(np.linalg.qr(depth).Q.astype(np.float32).T @ cell_params[FACTORS]).sum(axis=0)
    apart = worth * (1 - by_depth / np.maximum(np.diag(moment), 1e-30))
    intercept, pays = cell_params[INTERCEPT].astype(np.float64), worth.max() > 1
    if apart.max() < _BEYOND_DOUBT and not _stands_above_noise(problem, intercept, depth, pays):
        log.warning(
            "Found no structure in these counts beyond what goes with depth, so do not cluster these cells."
        )
        return 0
    supported = max(int((worth > 1).sum()), 1)
    if supported < point.rank:
        log.info("The data support %d of the %d components; the rest shrink.", supported, point.rank)
    return supported


def _depth_terms(offset: Array) -> Array:
    """Smooth functions of each cell's place in the order of depth. Equal depths share a place."""
    depths, level, counts = np.unique(offset, return_inverse=True, return_counts=True)
    place = (2 * counts.cumsum() - counts) / len(offset) - 1
    degree = min(_DEPTH_TERMS, len(offset) // _CELLS_PER_TERM, len(depths) - 1)
    return legvander(place[level], degree)[:, 1:]


def _stands_above_noise(problem: Problem, intercept: Array, depth: Array, pays: bool) -> bool:
    """Whether the residuals, less depth, have an eigenvalue that independent genes would not.

    One that is short of the edge but clear of the rest counts if some factor also `pays` for itself. Cells'
    sizes are their `intercept`s: noise that an abundant gene puts in a total would enter all its residuals.
    """
    covariates = np.hstack([problem.inputs.covariates, depth])
    inputs = replace(
        problem.inputs,
        offset=intercept - intercept.mean() + problem.inputs.offset.mean(),
        covariates=covariates,
    )
    start = spectral_start(Problem(problem.runner, problem.source, inputs, problem.position), 1, seed=0)
    return start.above_noise > 0 or (pays and start.detached)
