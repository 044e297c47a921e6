"""Scores for new cells: each cell's optimum with the gene side held still."""

from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.models.counts.embedding.new_cells import align_new, measure_new
from wsvd_cli.models.counts.fitting import Options
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, INTERCEPT, GeneDerivatives, Genes
from wsvd_cli.models.counts.problem import Problem, cells_of, positions
from wsvd_cli.models.counts.selection import choose_cells
from wsvd_cli.models.counts.solver.curvature import CellCurvature, SharedCellCurvature
from wsvd_cli.models.counts.solver.steps import capped
from wsvd_cli.models.counts.state import State, stored_genes
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import Fit, Projection
from wsvd_cli.models.stats import measure_matrix

_TOLERANCE = 3e-4  # root mean square change in a cell's η
_MAX_STEPS = 100
_HISTORY = 6
_BATCH_ROUNDS = 4
_BATCH_PRECISION = 1.0  # of the prior on a new batch's offsets
_COMPOSITION_PRECISION = 1.0  # of the prior on its mean u: its cells may all be of one type


@dataclass(frozen=True)
class _Query:
    """A block as it was read, so that the cells that are still moving can be tiled on their own."""

    rows: Rows
    offset: Array
    batch: Array
    covariates: Array

    def block(self, cells: Array, shared: _Shared) -> Block:
        rows = self.rows if len(cells) == len(self.offset) else self.rows[cells]
        inputs = (self.offset[cells], self.batch[cells], self.covariates[cells])
        return Block.prepare(rows, *inputs, position=shared.position, n_batches=shared.n_batches)


@dataclass(frozen=True)
class _Shared:
    genes: Genes
    curvature: CellCurvature
    position: Array
    n_batches: int
    measure_batches: bool


def project(
    runner: Runner, data: Data, reference: Fit[State], gene_map: Array, options: Options
) -> Projection:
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
    if used.any():
        inputs = inputs.rows(used)
        n_known = max(len(coding.batch_levels), 1)
        shared = _gene_side(reference, gene_map, inputs.n_batches)
        runner.require(16 * cell_params.size, 8 * 4096 * cell_params.shape[1] * (_HISTORY + 4))
        blocks = runner.load([cells_of(source, used), *inputs.sources()], _Query, keep=False)
        for rounds_left in reversed(range(1 + _BATCH_ROUNDS * (inputs.n_batches > n_known))):
            shared = replace(shared, measure_batches=rounds_left > 0)
            state, sums = runner.sweep(blocks, _place, shared, runner.split(blocks, cell_params[used]))
            cell_params[used] = np.concatenate(runner.gather(state))
            if rounds_left:
                genes = _step_new_batches(shared.genes, GeneDerivatives(**sums), n_known)
                genes, shift = _share_with_factors(genes, cell_params[used], inputs.batch, n_known)
                cell_params[used] -= shift[inputs.batch]
                shared = replace(shared, genes=genes)
        problem = Problem(runner, cells_of(source, used), inputs, shared.position)
        embedding[used] = _embed(problem, reference.state, shared.genes, gene_map, cell_params[used])
    return Projection(
        factors=cell_params[FACTORS].copy(),
        embedding=embedding,
        cells_used=used,
        cell_intercept=cell_params[INTERCEPT].astype(np.float64),
    )


def _embed(problem: Problem, state: State, genes: Genes, gene_map: Array, cell_params: Array) -> Array:
    embedding = _before_markers(problem, state, genes, gene_map, cell_params)
    return state.markers.embed(problem, embedding, gene_map) if state.markers else embedding


def _before_markers(
    problem: Problem, state: State, genes: Genes, gene_map: Array, cell_params: Array
) -> Array:
    if (embedder := state.embedder) is None:
        mix = np.zeros((problem.inputs.n_batches, len(state.to_embedding)))
        if state.batch_mix is not None:  # a new batch's factors are not centred
            mix[: len(state.batch_mix)] = state.batch_mix
        return (cell_params[FACTORS] + mix[problem.inputs.batch]) @ state.to_embedding
    columns = np.argsort(problem.position)[-len(genes.sigma2) :]
    cells = measure_new(problem, embedder, genes, embedder.row[gene_map[columns]], cell_params)
    runner, n_known = problem.runner, max(len(state.coding.batch_levels), 1)
    return embedder.embed(runner, align_new(runner, embedder, cells, problem.inputs.batch, n_known))


def _gene_side(reference: Fit[State], gene_map: Array, n_batches: int) -> _Shared:
    columns = np.flatnonzero((gene_map >= 0) & reference.genes_used[gene_map])
    columns = columns[np.argsort(gene_map[columns], kind="stable")]  # so the query's order does not matter
    genes = stored_genes(reference, gene_map[columns])
    if n_batches > 1:
        unseen = n_batches - len(genes.batch_offsets)
        genes = replace(genes, batch_offsets=np.pad(genes.batch_offsets, ((0, unseen), (0, 0))))
    mean, state = reference.state.mean[gene_map[columns]], reference.state
    weight = fisher_weight(mean, genes.sigma2)
    curvature = SharedCellCurvature.of(genes, weight, state.cell_ridge, state.cell_intercept)
    return _Shared(genes, curvature, positions(columns, len(gene_map)), n_batches, False)


def _step_new_batches(genes: Genes, sums: GeneDerivatives, n_known: int) -> Genes:
    """A Newton step for the offsets of unseen batches, on the log scale so that it can go far at once."""
    offsets = genes.batch_offsets.copy()
    score = sums.batch_score[n_known:] - _BATCH_PRECISION * offsets[n_known:]
    offsets[n_known:] += np.log1p((score / (sums.batch_weight[n_known:] + _BATCH_PRECISION)).clip(-0.8, 4))
    return replace(genes, batch_offsets=offsets)


def _share_with_factors(genes: Genes, cell_params: Array, batch: Array, n_known: int) -> tuple[Genes, Array]:
    """Moving all of a new batch's factors, and its offsets the opposite way, leaves η alone.

    So only the priors can say how far. Returns the moved offsets, and what to take from each batch's [u | a].
    """
    loadings, offsets = genes.loadings, genes.batch_offsets
    means = np.zeros((len(offsets), loadings.shape[1]))
    np.add.at(means, batch, cell_params[FACTORS] / np.bincount(batch)[batch, None])
    centred = loadings - loadings.mean(axis=0)  # what all genes share is depth
    precision = _BATCH_PRECISION * centred.T @ centred + _COMPOSITION_PRECISION * np.eye(loadings.shape[1])
    shift = np.linalg.solve(
        precision, (_COMPOSITION_PRECISION * means - _BATCH_PRECISION * offsets @ centred).T
    ).T
    shift[:n_known] = 0
    return replace(genes, batch_offsets=offsets + shift @ loadings.T), np.pad(shift, ((0, 0), (0, 1)))


def _place(query: _Query, cell_params: Array, shared: _Shared) -> tuple[Array, Sums]:
    cell_params = _optimum(query, cell_params.copy(), shared)
    if not shared.measure_batches:
        return cell_params, {}
    block = query.block(np.arange(len(cell_params)), shared)
    return cell_params, block.gene_derivatives(cell_params, shared.genes)


def _optimum(query: _Query, cell_params: Array, shared: _Shared) -> Array:
    """L-BFGS for every cell at once. Each cell's problem is concave, so its curvature pairs are sound."""
    curvature, active = shared.curvature, np.arange(len(cell_params))
    block = query.block(active, shared)
    history: deque[tuple[Array, Array]] = deque(maxlen=_HISTORY)
    step = before = np.zeros_like(cell_params)
    for _ in range(_MAX_STEPS):
        gradient, weight = block.cell_derivatives(cell_params[active], shared.genes, curvature.basis)
        gradient = gradient.astype(np.float64) - cell_params[active] * curvature.ridge
        history.append((step, before - gradient))
        ahead, behind = np.vecdot(gradient, step), np.vecdot(before, step)
        onward = capped(_direction(gradient, weight, history, curvature), curvature.metric)
        overshot = ahead < -np.abs(behind)  # then go back along the line, to where the slope should vanish
        back = np.maximum(ahead / np.where(overshot, behind - ahead, 1), -0.7)
        step, before = np.where(overshot[:, None], back[:, None] * step, onward), gradient
        cell_params[active] += step
        moving = np.vecdot(step @ curvature.metric, step) > _TOLERANCE**2
        if not moving.any():
            break
        if moving.mean() < 0.6:
            active, step, before = active[moving], step[moving], before[moving]
            history = deque(((s[moving], y[moving]) for s, y in history), _HISTORY)
            block = query.block(active, shared)
    return cell_params


def _direction(
    gradient: Array, weight: Array, history: deque[tuple[Array, Array]], curvature: CellCurvature
) -> Array:
    """The two-loop recursion, row by row."""
    direction, parts = gradient.copy(), []
    for step, change in reversed(history):
        bend = np.vecdot(step, change)
        inverse = 1 / np.where(bend > 1e-9, bend, np.inf)
        share = inverse * np.vecdot(step, direction)
        direction -= share[:, None] * change
        parts.append((step, change, inverse, share))
    direction = curvature.direction(direction, weight)
    for step, change, inverse, share in reversed(parts):
        direction += (share - inverse * np.vecdot(change, direction))[:, None] * step
    return direction
