"""What a Gaussian fit stores, and the way back to the terms that the solver uses."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerCell, PerGene
from wsvd_cli.models.gaussian.data import logged_counts
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.solver.expectation import Genes
from wsvd_cli.models.result import Fit


@dataclass(frozen=True, kw_only=True)
class State:
    """The fit's factors and loadings lie on principal axes. These are on the axes of the priors."""

    W: PerGene
    mu: PerGene
    centre: Array  # the mean of u
    moment: Array  # its covariance
    to_embedding: Array  # from u less `centre`
    sigma2: float
    cell_precision: float

    transform: str
    errors: str  # "none", "given" or "poisson"
    zeros_missing: bool
    expected_count: PerGene | None = None  # these two for logged counts
    size: PerCell | None = None

    variance: PerGene | None = None  # these two where each gene has its own σ²
    n_observed: PerGene | None = None
    gamma: Array | None = None  # these four where the prior is learned
    prior_scale: PerGene | None = None
    gene_covariance: Array | None = None
    covariance_row: PerGene | None = None

    cell_covariance: Array | None = None  # packed, unless too large; cells often share a row
    cell_covariance_row: PerCell | None = None


def stored_genes(fit: Fit[State], genes: Array) -> Genes:
    """The gene side of a fit, for some of the genes that it used."""
    state = fit.state
    mean = np.column_stack([state.W[genes], state.mu[genes]])
    sigma2 = np.full(len(genes), state.sigma2) if fit.gene_sigma2 is None else fit.gene_sigma2[genes]
    if state.gene_covariance is None or state.covariance_row is None:
        return Genes(mean, sigma2)
    return Genes(mean, sigma2, state.gene_covariance[state.covariance_row[genes]])


def stored_preprocessing(fit: Fit[State], gene_map: Array, columns: Array, has_errors: bool) -> Preprocessing:
    """How to read `columns` of a matrix as the fit read its own. Column j is the fit's gene `gene_map[j]`."""
    state, depth, poisson = fit.state, None, None
    if state.expected_count is not None:
        depth = logged_counts.Depth(np.where(gene_map >= 0, state.expected_count[gene_map], 0))
        poisson = (
            logged_counts.poisson_variance(depth.expected[columns]) if state.errors == "poisson" else None
        )
    return Preprocessing(columns, state.zeros_missing, depth, poisson, has_errors or poisson is not None)
