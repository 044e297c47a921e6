"""What a fit of the count model stores, and the way back to the terms that the solver uses."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerCell, PerGene
from wsvd_cli.models.counts.design import Coding
from wsvd_cli.models.counts.embedding.embedder import Embedder
from wsvd_cli.models.counts.embedding.markers import Markers
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.solver.prior import Prior, Ridge, Variational
from wsvd_cli.models.counts.tallies import Tallies
from wsvd_cli.models.result import Fit


@dataclass(frozen=True, kw_only=True)
class State:
    """The fit's factors and loadings are U and V, on the scale of their priors."""

    coding: Coding
    cell_intercept: bool  # whether it was estimated
    dispersion: str
    log_sigma2_centre: float
    supported_rank: int
    to_embedding: Array  # U times this lies on the principal axes of U V'
    embedder: Embedder | None = None  # without it, those axes are the embedding
    markers: Markers | None = None  # sets small states apart, in either embedding
    batch_mix: Array | None = None  # and each batch's row of this is first added to U, which is centred in it
    corrected_factors: PerCell | None = None  # what U would be with no batch effect and no batch offsets
    mean: PerGene  # the count in an average cell; 0 for a feature that does not count towards depth
    batch_offsets: PerGene | None = None
    covariate_effects: PerGene | None = None  # for one unit of each covariate

    cell_ridge: Array
    penalty: float | None = None  # without it, the variational prior's γ, g and S follow
    factor_scale: Array | None = None
    prior_scale: PerGene | None = None
    factor_covariance: Array | None = None

    # Sums that a subset of the cells or genes could not give.
    cell_total: PerCell | None = None  # format 1 lacks it
    mean_total: float
    some_factors: Array | None = None  # for new cells to start from; format 1 lacks them
    factor_squares: Array  # Σ_i u_ik²
    information: Array  # on each factor and the intercept, in a cell of mean depth
    left_out: Tallies | None = None  # of the genes outside the fit; format 1 lacks these too
    without_factors: Tallies | None = None  # of all genes, where the fit found no structure


def stored_genes(fit: Fit[State], genes: Array) -> Genes:
    """The gene side of the fit, for some of the genes that it used."""
    state = fit.state
    slopes, offsets = (
        np.empty((len(genes), 0)) if values is None else values[genes]
        for values in (state.covariate_effects, state.batch_offsets)
    )
    sigma2 = np.full(len(genes), np.exp(state.log_sigma2_centre))
    return Genes(
        effects=np.column_stack([fit.gene_intercept[genes], slopes * state.coding.covariate_scale]),
        loadings=fit.loadings[genes],
        batch_offsets=offsets.T,
        sigma2=sigma2 if fit.gene_sigma2 is None else fit.gene_sigma2[genes],
    )


def stored_cells(fit: Fit[State]) -> Array:
    """[u | a] for every cell."""
    return np.column_stack([fit.factors, np.asarray(fit.cell_intercept, np.float32)])


def stored_prior(fit: Fit[State], weight: Array, gene_scale: Array) -> Prior:
    """The fit's prior, for genes with these weights and scales."""
    state = fit.state
    if state.factor_scale is None or state.factor_covariance is None:
        return Ridge(state.penalty or 0.0, (len(weight), fit.rank))
    return Variational(fit.n_cells, weight, state.factor_scale, gene_scale, state.factor_covariance)


def cell_information(intercept: Array, loadings: Array, sigma2: Array) -> Array:
    """What these genes tell of each entry of [u | a], in a cell of mean depth."""
    weight = fisher_weight(np.exp(intercept), sigma2)
    return np.append(weight @ loadings**2, weight.sum())
