"""From the solver's last point to the standard form of a fit."""

from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.counts.design import Coding
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import (
    FACTORS,
    INTERCEPT,
    GeneDerivatives,
    Genes,
    cell_params_of,
)
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.selection import Selection
from wsvd_cli.models.counts.solver.cells import Cells, Gauge
from wsvd_cli.models.counts.solver.iteration import Point, Solver
from wsvd_cli.models.counts.solver.prior import Prior, Ridge
from wsvd_cli.models.counts.state import State, cell_information
from wsvd_cli.models.counts.support import report_support
from wsvd_cli.models.counts.tallies import tally_genes
from wsvd_cli.models.design import Design
from wsvd_cli.models.result import Fit, principal_axes

_STARTS = 2048  # cells whose factors are stored apart


def summarise(
    solver: Solver, point: Point, trace: Trace, chosen: Selection, design: Design, coding: Coding
) -> Fit[State]:
    """The last point as a `Fit`, with a row for every cell and gene, and U V' for its embedding."""
    problem, runner = solver.problem, solver.problem.runner
    explained = _deviance_explained(problem, point)
    final, gauge = solver.regauge(point, refit=True, drop=False)
    cell_params = np.concatenate(
        runner.sweep(problem.blocks, _regauged, gauge, point.cells)[1]["cell_params"]
    )
    genes, moment, factors = final.genes, final.sums.moment, cell_params[FACTORS]
    to_embedding, axes, variance = principal_axes(moment / (problem.n_cells - 1), genes.loadings)
    cell_intercept, gene_intercept, batch_offsets = _intercepts(solver, genes, cell_params[INTERCEPT], chosen)
    slopes = genes.effects[:, 1:] / coding.covariate_scale
    state = State(
        coding=coding,
        cell_intercept=solver.cell_intercept,
        dispersion=final.dispersion.kind,
        log_sigma2_centre=final.dispersion.centre,
        supported_rank=report_support(problem, final, cell_params),
        to_embedding=to_embedding,
        mean=chosen.gene_total / problem.n_cells,
        batch_offsets=_if_any(batch_offsets.T.astype(np.float32), chosen.genes),
        covariate_effects=_if_any(slopes, chosen.genes),
        cell_ridge=final.prior.cell_ridge,
        cell_total=chosen.cell_total,
        mean_total=chosen.gene_total.sum() / problem.n_cells,
        some_factors=factors[:: len(factors) // _STARTS + 1].copy(),
        factor_squares=np.diag(moment),
        information=cell_information(gene_intercept[chosen.genes], genes.loadings, genes.sigma2),
    )
    embedding = factors @ to_embedding.astype(np.float32)
    if not chosen.genes.all():
        tallies = tally_genes(
            problem, ~chosen.genes, state.mean, cell_intercept[chosen.cells], factors, embedding
        )
        state = replace(state, left_out=tallies)
    if not state.supported_rank:
        every, none = np.ones_like(chosen.genes), factors[:, :0]
        state = replace(
            state, without_factors=tally_genes(problem, every, state.mean, problem.inputs.offset, none, none)
        )
    return Fit(
        factors=scatter_rows(factors, chosen.cells),
        embedding=scatter_rows(embedding, chosen.cells),
        cells_used=chosen.cells,
        cell_intercept=cell_intercept,
        loadings=scatter_rows(genes.loadings, chosen.genes),
        axes=scatter_rows(axes, chosen.genes),
        variance=variance,
        variance_ratio=explained * variance / max(variance.sum(), 1e-300),
        gene_intercept=gene_intercept,
        genes_used=chosen.genes,
        gene_sigma2=scatter_rows(genes.sigma2, chosen.genes) if final.dispersion.kind == "gene" else None,
        trace=trace,
        of_counts=True,
        left_out=chosen.left_out,
        n_cells=problem.n_cells,
        n_genes=len(axes),
        design=design,
        state=_with_prior(state, final.prior, chosen.genes),
    )


def _if_any(values: Array, used: Array) -> Array | None:
    return scatter_rows(values, used) if values.size else None


def _intercepts(solver: Solver, genes: Genes, offset: Array, chosen: Selection) -> tuple[Array, Array, Array]:
    """Those of every cell and gene, and the batch offsets. What was left out gets its log total or mean.

    The genes take up what the batches share, and any drift of the cells from their depths.
    """
    problem = solver.problem
    drift = float((offset - problem.inputs.offset).mean()) if solver.cell_intercept else 0.0
    of_cells = np.log(np.maximum(chosen.cell_total, 0.01) / chosen.cell_total[chosen.cells].mean())
    of_cells[chosen.cells] = offset - drift if solver.cell_intercept else problem.inputs.offset
    typical = _typical_offset(genes, problem)
    of_genes = np.log(np.maximum(chosen.gene_total, 0.01) / np.exp(of_cells[chosen.cells]).sum())
    of_genes[chosen.genes] = genes.effects[:, 0] + typical + drift
    return of_cells, of_genes, genes.batch_offsets - typical


def _typical_offset(genes: Genes, problem: Problem) -> Array | float:
    """What to move from the batch offsets to the intercept, so that their mean effect is none."""
    if not len(genes.batch_offsets):
        return 0.0
    shares = np.bincount(problem.inputs.batch, minlength=problem.inputs.n_batches) / problem.n_cells
    return logsumexp(genes.batch_offsets, axis=0, b=shares[:, None])


def _with_prior(state: State, prior: Prior, used: Array) -> State:
    if isinstance(prior, Ridge):
        return replace(state, penalty=prior.strength)
    return replace(
        state,
        factor_scale=prior.factor_scale,
        prior_scale=scatter_rows(prior.gene_scale, used),
        factor_covariance=prior.factor_covariance,
    )


def _deviance_explained(problem: Problem, point: Point) -> float:
    """The share of the deviance of the model without factors that the factors remove."""
    null = problem.null_genes(point.genes.sigma2, 0)
    null.effects[:, 1:] = point.genes.effects[:, 1:]
    _, sums = problem.runner.sweep(problem.blocks, _measure_null, null)
    without, fitted = (
        point.dispersion.log_likelihood(found) for found in (GeneDerivatives(**sums), point.sums)
    )
    return float(
        np.clip((fitted - without) / max(point.dispersion.saturated_log_likelihood - without, 1), 0, 1)
    )


def _measure_null(block: Block, _: None, genes: Genes) -> tuple[None, Sums]:
    return None, block.gene_derivatives(cell_params_of(np.empty((len(block.offset), 0)), block.offset), genes)


def _regauged(block: Block, cells: Cells, gauge: Gauge) -> tuple[None, Sums]:
    return None, {"cell_params": [gauge(block, cells.cell_params)]}
