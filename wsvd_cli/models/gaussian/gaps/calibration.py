"""How far predictions for a gene that a whole run lacks are off, found by holding genes out of runs."""

from dataclasses import replace
from functools import partial

import numpy as np

from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.gaps.runs import Runs
from wsvd_cli.models.gaussian.solver.alternating import Point, Solver
from wsvd_cli.models.gaussian.solver.cells import each_cell
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.noise import predictive_sigma2

_FOLDS = 6
_ENOUGH = 1000  # pairs of a gene and a run
_TOO_FEW = 20
_ITERATIONS = 6
_COVERED, _NORMAL_QUANTILE = 0.9, 1.645


def calibrated(runs: Runs, solver: Solver, point: Point) -> Runs:
    """With the inflation at which 90% intervals cover 90% of what was held out."""
    problem, present = solver.problem, ~runs.absent
    rng = np.random.default_rng(solver.options.seed)
    # Each of a gene's runs falls in another fold, so that it always keeps one.
    order = np.where(present, rng.random(present.shape), np.inf).argsort(axis=1).argsort(axis=1)
    folds = (order + rng.integers(_FOLDS, size=(len(order), 1))) % _FOLDS
    folds[~present | (present.sum(axis=1, keepdims=True) < 2)] = -1
    if (n_pairs := int((folds >= 0).sum())) < _TOO_FEW:
        return runs
    errors: list[Array] = []
    for fold in range(min(_FOLDS, -(-_ENOUGH * _FOLDS // n_pairs))):
        rest = problem.reloaded(partial(_without, problem.preprocessing, runs, folds == fold))
        again = replace(solver, problem=rest, options=replace(solver.options, max_iter=_ITERATIONS))
        genes = again.run(point.genes, point.prior)[0].genes
        sigma2 = genes.sigma2
        if solver.noise.per_gene:
            sigma2 = predictive_sigma2(sigma2, rest.count, solver.noise.strength)
        score = partial(_errors, rest.preprocessing, runs, folds == fold, genes, sigma2)
        blocks = problem.inputs.load(problem.runner, score, keep=False)
        errors += problem.runner.sweep(blocks, _listed)[1]["errors"]
    quantile = np.quantile(np.abs(np.concatenate(errors)), _COVERED)
    return replace(runs, inflation=float(quantile / _NORMAL_QUANTILE) ** 2)


def _held(runs: Runs, pairs: Array, observed: Array) -> Array:
    run = runs.assign(observed)
    return observed & pairs.T[run] & (run >= 0)[:, None]


def _without(
    preprocessing: Preprocessing,
    runs: Runs,
    pairs: Array,
    rows: Rows,
    errors: Rows | None = None,
    batch: Array | None = None,
) -> Block:
    values, variance = preprocessing.dense(rows, errors)
    variance[_held(runs, pairs, variance < np.inf)] = np.inf
    return preprocessing.weighted_block(values, variance, batch)


def _errors(
    preprocessing: Preprocessing,
    runs: Runs,
    pairs: Array,
    genes: Genes,
    sigma2: Array,
    rows: Rows,
    errors: Rows | None = None,
    batch: Array | None = None,
) -> Array:
    """Of the held-out values, in predicted standard deviations."""
    block = _without(preprocessing, runs, pairs, rows, errors, batch)
    values, variance = (array[block.used] for array in preprocessing.dense(rows, errors))
    held = _held(runs, pairs, variance < np.inf)
    mean, covariance = each_cell(block, genes.moments(preprocessing, 1.0, True))
    fitted = genes.fitted(mean, block.batch) + (0 if preprocessing.shift is None else preprocessing.shift)
    variance = variance + sigma2 + genes.fitted_variance(mean, covariance, block.batch)
    return (values - fitted)[held] / np.sqrt(variance[held])


def _listed(errors: Array, *_: None) -> tuple[None, Sums]:
    return None, {"errors": [errors]}
