"""What a Gaussian fit stores, and the way back to the terms that the solver uses."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.axes import PerCell, PerGene, map_rows
from wsvd_cli.models.gaussian.data import logged_counts
from wsvd_cli.models.gaussian.data.block import Block
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.gaps.completion import Completion
from wsvd_cli.models.gaussian.gaps.curve import Curve
from wsvd_cli.models.gaussian.gaps.runs import Runs
from wsvd_cli.models.gaussian.solver.genes import BatchOffsets, Genes
from wsvd_cli.models.result import Fit


@dataclass(frozen=True)
class StoredBatches:
    """Each array for the genes has a column for each batch."""

    levels: Array
    offsets: PerGene  # what is left of them once `composition` has gone to the factors
    variance: PerGene
    prior: PerGene  # τ_j², one column
    composition: Array  # batches × k: the mean of the prior on u in each batch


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

    transform: str  # "none", "log" for counts, or "log2" for intensities
    errors: str  # "none", "given" or "poisson"
    zeros_missing: bool
    expected_count: PerGene | None = None  # these two for logged counts
    size: PerCell | None = None

    variance: PerGene | None = None  # these four where each gene has its own σ²
    n_observed: PerGene | None = None
    noise_share: float = 0.01
    noise_strength: float = 1.0
    gamma: Array | None = None  # these four where the prior is learned
    prior_scale: PerGene | None = None
    gene_covariance: Array | None = None
    covariance_row: PerGene | None = None

    batches: StoredBatches | None = None
    curve: Curve | None = None
    error_variance: float = 0.0  # a typical s², for the curve
    runs: Runs | None = None
    run: PerCell | None = None

    cell_covariance: Array | None = None  # packed, unless too large; cells often share a row
    cell_covariance_row: PerCell | None = None


def for_genes(fit: Fit[State], genes: Array) -> Fit[State]:
    """A fit with only these genes, in this order."""
    return map_rows(fit, PerGene, lambda rows: rows[genes])


def stored_genes(fit: Fit[State]) -> Genes:
    """The gene side of a fit."""
    state, batches = fit.state, fit.state.batches
    sigma2 = np.full(len(state.mu), state.sigma2) if fit.gene_sigma2 is None else fit.gene_sigma2
    genes = Genes.of(state.W, state.mu, sigma2, fit.cell_intercept is not None)
    if state.gene_covariance is not None and state.covariance_row is not None:
        genes = replace(genes, covariance=state.gene_covariance[state.covariance_row])
    if batches is None:
        return genes
    offsets = batches.offsets.T + batches.composition @ state.W.T
    return replace(genes, offsets=BatchOffsets(offsets, batches.variance.T, batches.prior))


def stored_preprocessing(fit: Fit[State], gene_map: Array, columns: Array, has_errors: bool) -> Preprocessing:
    """How to read `columns` of a matrix as the fit read its own. Column j is the fit's gene `gene_map[j]`."""
    state, depth, poisson = fit.state, None, None
    if state.expected_count is not None:
        depth = logged_counts.Depth(np.where(gene_map >= 0, state.expected_count[gene_map], 0))
        if state.errors == "poisson":
            poisson = logged_counts.poisson_variance(depth.expected[columns])
    return Preprocessing(
        columns,
        state.zeros_missing,
        depth,
        poisson,
        weighted=has_errors or poisson is not None or state.curve is not None,
        intensities=state.transform == "log2",
        has_offsets=state.batches is not None,
    )


def block_maker(fit: Fit[State], preprocessing: Preprocessing, genes: Genes) -> Callable[..., Block]:
    """From rows to a block, as the fit made its last. `fit` and `genes` have the columns that are read."""
    state = fit.state
    if state.curve is None:
        return preprocessing.block
    return Completion(preprocessing, genes, state.curve, state.runs, state.error_variance)
