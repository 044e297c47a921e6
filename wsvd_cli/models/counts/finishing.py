"""Which steps of `embedding/` a finished fit goes through."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import scatter_rows
from wsvd_cli.models.counts.embedding.embedder import batch_mix, learn
from wsvd_cli.models.counts.embedding.markers import set_apart
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.state import State, stored_cells, stored_genes
from wsvd_cli.models.result import Fit, principal_axes


def embedded(problem: Problem, fit: Fit[State], weight: Array, width: int) -> Fit[State]:
    """The fit with its final embedding, of at most `width` columns. `weight` is each gene's Fisher weight."""
    state = fit.state
    if state.penalty is not None:
        return fit if state.batch_offsets is None else _with_batch_mix(problem, fit, weight)
    return _with_markers(
        problem, _with_posterior(problem, fit, weight, width) if state.supported_rank else fit
    )


def _with_posterior(problem: Problem, fit: Fit[State], weight: Array, width: int) -> Fit[State]:
    """The fit with the embedding of its cells' posteriors, in place of the principal axes of U V'."""
    cells, genes = fit.cells_used, fit.genes_used
    side, cell_params = stored_genes(fit, np.flatnonzero(genes)), stored_cells(fit)[cells]
    found = learn(problem, side, cell_params, weight, fit.state.cell_ridge, genes, width)
    corrected = None if found.corrected_factors is None else scatter_rows(found.corrected_factors, cells)
    state = replace(fit.state, embedder=found.embedder, corrected_factors=corrected)
    return _replaced(fit, found.embedding, found.axes, found.variance, state)


def _with_markers(problem: Problem, fit: Fit[State]) -> Fit[State]:
    """The fit with any small states set apart that only their own marker genes show."""
    genes = fit.genes_used
    if found := set_apart(problem, fit.embedding[fit.cells_used], fit.axes[genes], fit.variance, genes):
        return _replaced(fit, *found[1:], replace(fit.state, markers=found[0]))
    return fit


def _with_batch_mix(problem: Problem, fit: Fit[State], weight: Array) -> Fit[State]:
    """The fit with U V' as its embedding, after each batch has had its mix of cell types given back."""
    cells, genes, batch = fit.cells_used, fit.genes_used, problem.inputs.batch
    side, factors = stored_genes(fit, np.flatnonzero(genes)), fit.factors[cells]
    mix = batch_mix(side, weight, factors, batch, fit.state.to_embedding)
    factors = factors + mix[batch]
    to_embedding, axes, variance = principal_axes(np.atleast_2d(np.cov(factors.T)), side.loadings)
    state = replace(
        fit.state, to_embedding=to_embedding, batch_mix=mix, corrected_factors=scatter_rows(factors, cells)
    )
    return _replaced(fit, factors @ to_embedding.astype(np.float32), axes, variance, state)


def _replaced(fit: Fit[State], embedding: Array, axes: Array, variance: Array, state: State) -> Fit[State]:
    return replace(
        fit,
        embedding=scatter_rows(embedding, fit.cells_used),
        axes=scatter_rows(axes, fit.genes_used),
        variance=variance,
        variance_ratio=fit.variance_ratio.sum() * variance / max(variance.sum(), 1e-300),
        state=state,
    )
