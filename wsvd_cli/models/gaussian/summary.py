"""A solution as a `Fit`."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.events import log
from wsvd_cli.models.axes import PerGene, map_rows, scatter_rows
from wsvd_cli.models.gaussian.composition import composition
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import Problem
from wsvd_cli.models.gaussian.gaps.learning import Missingness
from wsvd_cli.models.gaussian.gaps.runs import Runs
from wsvd_cli.models.gaussian.solver.cells import GeneMoments, packed_dots, posterior
from wsvd_cli.models.gaussian.solver.expectation import expect
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import INTERCEPT, parts
from wsvd_cli.models.gaussian.solver.noise import Noise
from wsvd_cli.models.gaussian.solver.priors import Learned, Prior
from wsvd_cli.models.gaussian.solver.start import Null
from wsvd_cli.models.gaussian.state import State, StoredBatches
from wsvd_cli.models.interface import Data
from wsvd_cli.models.result import Fit, principal_axes

MAX_CELL_COVARIANCE = 2**23  # numbers to store


@dataclass(frozen=True)
class Solution:
    """A solver's answer, for the cells and genes in the fit."""

    genes: Genes
    prior: Prior
    noise: Noise
    cell_params: Array  # E u_i, and any intercept
    trace: Trace
    missingness: Missingness = field(default_factory=Missingness)


def as_fit(data: Data, problem: Problem, null: Null, solution: Solution, center: bool) -> Fit[State]:
    """Rotate to principal axes, and give a row to all the cells and genes of the input."""
    genes, preprocessing, cells = solution.genes, problem.preprocessing, problem.cells_used
    factors, n_cells = solution.cell_params[:, : genes.rank].astype(float), problem.shape[0]
    informed = _informed(problem, null.variance > 0)
    explained, batches = _explained(problem, null, solution, center), None
    if problem.inputs.batch is not None and data.design.batch:
        batches = _batches(genes, factors, problem.inputs.batch[cells], data.design.batch.levels)
        factors += batches.composition[problem.inputs.batch[cells]]
    centre = factors.mean(axis=0) * center
    factors -= centre
    moment = factors.T @ factors / (n_cells - center)
    to_embedding, axes, variance = principal_axes(moment, genes.loadings)
    mu = genes.mu + (0 if preprocessing.shift is None else preprocessing.shift)
    left_out = problem.left_out | {"cells with only constant genes observed": int((cells & ~informed).sum())}
    left_out = {reason: count for reason, count in left_out.items() if count}
    for reason, count in left_out.items():
        if reason.endswith("observed"):
            log.warning("Left out %s %s.", f"{count:,}", reason.replace("s", "", count == 1))
    state = State(
        W=genes.loadings.astype(preprocessing.dtype),
        mu=mu,
        centre=centre,
        moment=moment,
        to_embedding=to_embedding,
        sigma2=float(genes.sigma2.mean()),
        cell_precision=solution.prior.cell_precision(genes.sigma2),
        transform="log2" if preprocessing.intensities else "none" if preprocessing.depth is None else "log",
        errors="poisson"
        if preprocessing.poisson is not None
        else "given"
        if preprocessing.weighted
        else "none",
        zeros_missing=preprocessing.zeros_missing,
        batches=batches,
        curve=solution.missingness.curve,
        error_variance=problem.error_variance,
        runs=solution.missingness.runs,
    )
    used = problem.genes_used
    state = map_rows(_with_gene_priors(state, problem, solution), PerGene, partial(scatter_rows, used=used))
    if preprocessing.depth is not None:
        expected = preprocessing.depth.expected
        state = replace(state, expected_count=expected, size=data.stats.cell_total / expected.sum())
    if solution.missingness.runs is not None:
        state = replace(state, run=_cell_runs(problem, solution.missingness.runs))
    embedding = scatter_rows((factors @ to_embedding).astype(np.float32), cells)
    embedding[~informed] = 0
    axes = scatter_rows(axes.astype(preprocessing.dtype), used)
    return Fit(
        factors=embedding,
        embedding=embedding,
        cells_used=informed,
        cell_intercept=scatter_rows(solution.cell_params[:, genes.rank], cells)
        if genes.cell_intercept
        else None,
        loadings=axes,
        axes=axes,
        variance=variance,
        variance_ratio=explained * variance / max(variance.sum(), np.finfo(float).tiny),
        gene_intercept=scatter_rows(mu + genes.loadings @ centre, used),
        genes_used=used,
        gene_sigma2=scatter_rows(genes.sigma2, used) if solution.noise.per_gene else None,
        trace=solution.trace,
        of_counts=preprocessing.depth is not None,
        left_out=left_out,
        n_cells=int(informed.sum()),
        n_genes=len(mu),
        design=data.design,
        state=_with_cell_covariance(state, solution.missingness.completed or problem, genes),
    )


def _informed(problem: Problem, varies: Array) -> Array:
    """Which cells have a value for some gene that varies. The others' values say nothing about them."""
    if varies.all() or not problem.has_own:
        return problem.cells_used
    return np.concatenate(problem.runner.sweep(problem.blocks, _informed_block, varies)[1]["informed"])


def _informed_block(block: Block, _: None, varies: Array) -> tuple[None, Sums]:
    table = varies[:, None].astype(float)
    count = block.presence().over_genes(table, table.sum(keepdims=True))[:, 0]
    informed = (count if block.group is None else count[block.group]) > 0
    return None, {"informed": [scatter_rows(informed, block.used)]}


def _batches(genes: Genes, factors: Array, batch: Array, levels: Array) -> StoredBatches:
    assert genes.offsets is not None
    shift = composition(genes, factors, batch)
    offsets = genes.offsets.mean.T - genes.loadings @ shift.T
    return StoredBatches(
        np.asarray(levels, str), offsets, genes.offsets.variance.T, genes.offsets.prior, shift
    )


def _explained(problem: Problem, null: Null, solution: Solution, center: bool) -> float:
    """The variance of the low-rank part over that of the data less any offsets, both weighted as in the fit.

    With gaps it counts the observed entries alone: what the fit predicts for the others can be anything.
    """
    genes = solution.genes
    if not problem.has_own:
        factors = solution.cell_params[:, : genes.rank].astype(float)
        factors -= factors.mean(axis=0) * center
        fitted = np.vdot(factors.T @ factors, genes.loadings.T @ genes.loadings) / len(factors)
        return min(float(fitted / null.variance.sum()), 1)
    found = expect(problem, genes, solution.prior.cell_precision(genes.sigma2), uncertain=False)
    assert found.own_gram is not None
    gram = found.own_gram
    if found.level_moments is not None:
        gram = gram + problem.preprocessing.background(genes.sigma2).weights.T @ found.level_moments
    sums, loadings = parts(gram), np.pad(genes.loadings, ((0, 0), (0, int(genes.cell_intercept))))
    mean = np.einsum("ij,ij->i", sums.mixed, loadings) / sums.intercept
    square = packed_dots(sums.cell_params, cholesky.pack_outer(loadings.astype(gram.dtype))) / sums.intercept
    observed = found.square / found.weight - center * (found.cross[INTERCEPT] / found.weight) ** 2
    total = null.variance.sum() if problem.preprocessing.has_offsets else observed.sum()
    return min(float((square - center * mean**2).sum() / total), 1)


def _with_gene_priors(state: State, problem: Problem, solution: Solution) -> State:
    if (noise := solution.noise).per_gene:
        state = replace(
            state,
            variance=noise.variance,
            n_observed=problem.count,
            noise_share=noise.share,
            noise_strength=noise.strength,
        )
    if not isinstance(solution.prior, Learned):
        return state
    return replace(
        state,
        gamma=solution.prior.gamma,
        prior_scale=solution.prior.scale,
        gene_covariance=solution.genes.covariance,
        covariance_row=np.arange(problem.shape[1]),
    )


def _cell_runs(problem: Problem, runs: Runs) -> Array:
    blocks = problem.runner.load(
        problem.inputs.matrices, partial(_observed, problem.preprocessing), keep=False
    )
    return np.concatenate(problem.runner.sweep(blocks, _run_block, runs)[1]["run"])


def _observed(preprocessing: Preprocessing, rows: Rows, errors: Rows | None = None) -> Array:
    return preprocessing.dense(rows, errors)[1] < np.inf


def _run_block(observed: Array, _: None, runs: Runs) -> tuple[None, Sums]:
    return None, {"run": [runs.assign(observed)]}


def _with_cell_covariance(state: State, problem: Problem, genes: Genes) -> State:
    """Each cell's posterior covariance, which a subset of the genes could not give."""
    most_rows = problem.shape[0] if problem.has_own else len(problem.blocks.spans) * len(problem.level_sizes)
    if most_rows * len(cholesky.pack(state.moment)) > MAX_CELL_COVARIANCE:
        return state
    gene_moments = genes.moments(problem.preprocessing, state.cell_precision, uncertain=True)
    tables: list[Array] = []
    rows = []
    for result in problem.runner.stream(problem.blocks, _covariance_block, gene_moments):
        rows.append(result["row"] + sum(map(len, tables)))
        tables.append(result["table"])
    row = scatter_rows(np.concatenate(rows).astype(np.int32), problem.cells_used)
    return replace(state, cell_covariance=np.concatenate(tables), cell_covariance_row=row)


def _covariance_block(block: Block, _: None, gene_moments: GeneMoments) -> tuple[None, Sums]:
    covariance = posterior(gene_moments.weigh(block), gene_moments).covariance
    groups, row = np.unique(
        np.arange(len(covariance)) if block.group is None else block.group, return_inverse=True
    )
    return None, {"table": covariance[groups], "row": row}
