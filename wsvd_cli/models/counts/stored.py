"""A finished fit, back in the terms that the solver uses."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.counts.likelihood.block import Genes
from wsvd_cli.models.counts.solver.prior import Prior, Ridge, Variational
from wsvd_cli.models.result import Fit


def stored_genes(fit: Fit, genes: Array) -> Genes:
    """The gene side of the fit, for some of the genes that it used."""
    per_gene, nothing = fit.per_gene, np.empty((len(fit.genes_used), 0))
    slopes = per_gene.get("covariate_effects", nothing)[genes] * fit.state["covariate_scale"]
    sigma2 = np.full(len(genes), np.exp(fit.state["log_sigma2_centre"]))
    return Genes(
        effects=np.column_stack([fit.gene_intercept[genes], slopes]),
        loadings=fit.loadings[genes] @ fit.state["to_scores"].T,
        batch_offsets=per_gene.get("batch_offsets", nothing)[genes].T,
        sigma2=sigma2 if fit.gene_sigma2 is None else fit.gene_sigma2[genes],
    )


def stored_cells(fit: Fit) -> Array:
    """[u | a] for every cell."""
    to_scores = fit.state["to_scores"]
    vanished = np.abs(to_scores).max() < 1e-15  # as for a constant matrix; the inverse would overflow
    from_scores = np.linalg.pinv(to_scores * (not vanished), 1e-6).astype(np.float32)
    return np.column_stack([fit.scores @ from_scores, np.asarray(fit.cell_intercept, np.float32)])


def stored_prior(fit: Fit, weight: Array, gene_scale: Array) -> Prior:
    """The fit's prior, for genes with these weights and scales."""
    state = fit.state
    if "penalty" in state:
        return Ridge(state["penalty"], (len(weight), fit.scores.shape[1]))
    return Variational(
        int(fit.cells_used.sum()), weight, state["factor_scale"], gene_scale, state["score_covariance"]
    )
