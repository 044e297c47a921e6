"""Scores for new cells."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.errors import DataError, UsageError
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.gaussian.data.observed import measure_observed
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import Inputs, Problem, load
from wsvd_cli.models.gaussian.data.transform import check_values
from wsvd_cli.models.gaussian.gaps.completion import DENSE_ARRAYS
from wsvd_cli.models.gaussian.misfit import misfit
from wsvd_cli.models.gaussian.options import Options
from wsvd_cli.models.gaussian.solver.batches import Residuals
from wsvd_cli.models.gaussian.solver.cells import score_block
from wsvd_cli.models.gaussian.solver.expectation import posterior_means
from wsvd_cli.models.gaussian.solver.genes import BatchOffsets, Genes
from wsvd_cli.models.gaussian.state import (
    State,
    StoredBatches,
    block_maker,
    for_genes,
    stored_genes,
    stored_preprocessing,
)
from wsvd_cli.models.intensities import MAX_LOGGED, Magnitudes, are_intensities
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import Fit, Placement

_NEW_BATCH_STEPS = 3


def project(
    runner: Runner, data: Data, reference: Fit[State], gene_map: Array, options: Options
) -> Placement:
    """Score new cells. `gene_map[j]` is the reference gene of column j, or -1.

    The reference's transform and its reading of zeros apply. Genes that the query lacks are unobserved.
    """
    columns = np.flatnonzero((gene_map >= 0) & reference.genes_used[gene_map])
    if len(columns) == 0:
        raise DataError("The new cells have none of the genes that the reference was fitted to.")
    shared, rank = for_genes(reference, gene_map[columns]), reference.rank
    _check_scale(data, shared.state)
    if shared.state.batches is None and data.design.batch and len(data.design.batch.levels) > 1:
        reference, shared = map(_with_room_for_batches, (reference, shared))
    state, genes = shared.state, stored_genes(shared)
    preprocessing = stored_preprocessing(reference, gene_map, columns, data.errors is not None)
    inputs = checked_inputs(runner, data, state, preprocessing)
    n_cells, longest = data.source.shape[0], min(data.source.shape[0], 4096)
    dense = 8 * DENSE_ARRAYS * longest * len(columns) if state.curve or state.batches else 0
    runner.require(20 * n_cells * rank + 12 * len(columns) * rank**2, 12 * longest * rank**2 + dense)
    composition = np.zeros((inputs.n_batches, rank))
    if state.batches is not None:
        composition[: len(state.batches.levels)] = state.batches.composition
        if inputs.n_batches > len(state.batches.levels):
            plain = replace(preprocessing, weighted=data.errors is not None or state.errors == "poisson")
            genes = _with_new_batches(load(runner, inputs, plain), genes, state.cell_precision)
    problem = load(runner, inputs, preprocessing, block_maker(shared, preprocessing, genes))
    cell_params, used = posterior_means(problem, genes, state.cell_precision), problem.cells_used
    factors = cell_params[:, :rank] + (0 if inputs.batch is None else composition[inputs.batch[used]])
    embedding = scatter_rows(((factors - state.centre) @ state.to_embedding).astype(np.float32), used)
    intercept = scatter_rows(cell_params[:, rank], used) if genes.cell_intercept else None
    return Placement(
        factors=embedding,
        embedding=embedding,
        cells_used=used,
        cell_intercept=intercept,
        misfit=misfit(runner, inputs, preprocessing, genes, scatter_rows(cell_params, used))[:, None],
        depth=None
        if preprocessing.depth is None
        else data.stats.cell_total / preprocessing.depth.expected.sum(),
    )


def checked_inputs(runner: Runner, data: Data, state: State, preprocessing: Preprocessing) -> Inputs:
    """The data, if its standard errors suit the fit, with its batches numbered as the fit's are."""
    if data.errors is not None and state.transform == "log":
        raise UsageError("The model was fitted to logged counts, for which standard errors cannot be given.")
    if data.errors is None and state.errors == "given":
        raise DataError(
            "The model was fitted with standard errors. Give these values' own with `se` or `se_layer`."
        )
    inputs, exact = Inputs(data.source, data.errors), state.errors != "poisson"
    if data.errors is not None:
        exact = measure_observed(runner, inputs.matrices, preprocessing).exact
    if exact and state.sigma2 == 0:
        raise DataError("The model has a σ² of 0, so every observed value needs a standard error above 0.")
    return with_batches(inputs, data, state)


def with_batches(inputs: Inputs, data: Data, state: State) -> Inputs:
    """Batches that the fit did not see are numbered after those that it did."""
    if state.batches is None or data.design.batch is None:
        return inputs
    batch, n_batches = data.design.batch.numbered(state.batches.levels)
    return replace(inputs, batch=batch, n_batches=n_batches)


def _check_scale(data: Data, state: State) -> None:
    check_values(data.stats, logged=state.transform != "none")
    if state.errors == "poisson" and not data.stats.is_counts:
        raise DataError("The reference was fitted to raw counts, and the new cells' values are not counts.")
    level = np.median(state.mu)
    if state.transform == "log2" and Magnitudes.of(data.source).largest < min(MAX_LOGGED, 2**level / 4):
        raise DataError(
            "The reference holds intensities, and the new cells' seem logged. Undo the logarithm."
        )
    seems_logged = state.transform == "none" and np.abs(state.mu).max() < MAX_LOGGED
    if seems_logged and are_intensities(data.source, data.stats, data.declared_intensities):
        raise DataError("The new cells hold intensities, and the reference's seem logged. Log them alike.")


def _with_room_for_batches(fit: Fit[State]) -> Fit[State]:
    """For new cells' batches, where the reference has none: an offset may be as large as the gene varies."""
    genes, empty = stored_genes(fit), np.empty((len(fit.state.mu), 0))
    prior = genes.sigma2 + np.square(fit.loadings) @ fit.variance
    batches = StoredBatches(np.array([], str), empty, empty, prior, np.empty((0, fit.rank)))
    return replace(fit, state=replace(fit.state, batches=batches))


def _with_new_batches(problem: Problem, genes: Genes, precision: float) -> Genes:
    """Offsets for new batches. From 0 they take only what the factors cannot, so a batch keeps its mix."""
    known = genes.offsets
    assert known is not None
    n_known, shape = len(known.mean), (problem.inputs.n_batches, len(known.prior))
    offsets = BatchOffsets(np.zeros(shape), np.zeros(shape), known.prior)
    for step in range(_NEW_BATCH_STEPS + 1):
        offsets.mean[:n_known], offsets.variance[:n_known] = known.mean, known.variance
        genes = replace(genes, offsets=offsets)
        if step < _NEW_BATCH_STEPS and problem.shape[0]:
            means, _ = problem.runner.sweep(
                problem.blocks, score_block, genes.moments(problem.preprocessing, precision)
            )
            offsets = Residuals.of(problem, means, genes.mean, genes.sigma2).offsets(known.prior)
    return genes
