"""Scores for new cells: each cell's optimum with the gene side held still."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.counts.embedding.new_cells import align_new, measure_new, remoteness
from wsvd_cli.models.counts.fitting import Options
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT, Genes
from wsvd_cli.models.counts.predict.new_batches import with_new_batches
from wsvd_cli.models.counts.predict.surprise import surprise
from wsvd_cli.models.counts.problem import Problem, cells_of, positions
from wsvd_cli.models.counts.selection import choose_cells
from wsvd_cli.models.counts.solver.placing import HISTORY, Placer
from wsvd_cli.models.counts.state import State, stored_genes
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import Fit, Placement
from wsvd_cli.models.stats import measure_matrix

_TOLERANCE = 0.15  # standard deviations, in a cell's last step
_FROM_ANY_START = 0.003  # format 1 starts from the cells that it still has, which must then leave no trace


def project(
    runner: Runner, data: Data, reference: Fit[State], gene_map: Array, options: Options
) -> Placement:
    """`gene_map[j]` is the reference's gene for column j, or −1. Genes without a column are unobserved."""
    source, whole, coding = data.source, data.stats, reference.state.coding
    means = np.where(gene_map >= 0, reference.state.mean[gene_map], 0)
    totals = (
        whole if not whole.gene_total[means == 0].any() else measure_matrix(runner, source, means > 0)
    ).cell_total
    totals = totals * (reference.state.mean_total / means.sum())  # as if with every gene of the reference
    used, _ = choose_cells(totals.round(6), options.min_counts, data.samples)
    inputs = coding.inputs(data.design, totals)
    cell_params = np.zeros((len(used), reference.rank + 1), np.float32)
    cell_params[INTERCEPT] = inputs.offset
    embedding = np.zeros((len(used), len(reference.variance)), np.float32)
    misfit, shifted = np.empty((0, 0)), None
    if used.any():
        inputs = inputs.rows(used)
        state, (genes, position) = reference.state, _gene_side(reference, gene_map, inputs.n_batches)
        held = 3 * cell_params.nbytes + 5 * embedding.nbytes  # with the coordinates, and their copies
        runner.require(held, 8 * 4096 * cell_params.shape[1] * (2 * HISTORY + 4))
        problem = Problem(runner, cells_of(source, used), inputs, position)
        starts, tolerance = state.some_factors, _TOLERANCE
        if starts is None:
            starts, tolerance = reference.factors, _FROM_ANY_START
        placer = Placer.of(genes, starts, state.cell_ridge, state.cell_intercept)
        placer = with_new_batches(problem, placer, max(len(coding.batch_levels), 1))
        _, found = runner.sweep(problem.blocks, _place, (placer, tolerance))
        cell_params[used] = np.concatenate(found["cell_params"])
        embedding[used], misfit, shifted = _embed(problem, state, placer.genes, gene_map, cell_params[used])
    return Placement(
        factors=cell_params[FACTORS].copy(),
        embedding=embedding,
        cells_used=used,
        cell_intercept=cell_params[INTERCEPT].astype(np.float64),
        misfit=scatter_rows(misfit, used),
        depth=totals / reference.state.mean_total,
        shifted=shifted,
    )


def _place(block: Block, _: None, shared: tuple[Placer, float]) -> tuple[None, Sums]:
    placer, tolerance = shared
    return None, {"cell_params": [placer.place(block, tolerance)]}


def _embed(
    problem: Problem, state: State, genes: Genes, gene_map: Array, cell_params: Array
) -> tuple[Array, Array, bool | None]:
    """The embedding, the columns of misfit, and whether a new batch was shifted."""
    runner, batch, shifted = problem.runner, problem.inputs.batch, None
    rows = gene_map[np.argsort(problem.position)[-len(genes.sigma2) :]]
    n_known = max(len(state.coding.batch_levels), 1)
    misfit = [surprise(problem, genes, state.mean[rows], cell_params, n_known)]
    if (embedder := state.embedder) is None:
        mix = np.zeros((problem.inputs.n_batches, len(state.to_embedding)))
        if state.batch_mix is not None:  # a new batch's factors are not centred
            mix[: len(state.batch_mix)] = state.batch_mix
        embedding = (cell_params[FACTORS] + mix[batch]) @ state.to_embedding
    else:
        cells = measure_new(problem, embedder, genes, embedder.row[rows], cell_params)
        cells, shifted = align_new(runner, embedder, cells, batch, n_known)
        embedding = embedder.embed(runner, cells)
        misfit.append(remoteness(runner, embedder, cells))
    if state.markers:
        embedding = state.markers.embed(problem, embedding, gene_map)
    return embedding, np.column_stack(misfit), shifted


def _gene_side(reference: Fit[State], gene_map: Array, n_batches: int) -> tuple[Genes, Array]:
    """The fitted genes that the query has, and each column's position among them."""
    columns = np.flatnonzero((gene_map >= 0) & reference.genes_used[gene_map])
    columns = columns[np.argsort(gene_map[columns], kind="stable")]  # so the query's order does not matter
    genes = stored_genes(reference, gene_map[columns])
    if n_batches > 1:
        unseen = n_batches - len(genes.batch_offsets)
        genes = replace(genes, batch_offsets=np.pad(genes.batch_offsets, ((0, unseen), (0, 0))))
    return genes, positions(columns, len(gene_map))
