"""Regression on batches and covariates, at a cost that is linear in the number of batches."""

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array


def regressors(batch: Array, n_batches: int, covariates: Array) -> sparse.csr_array:
    """What the factors are kept uncorrelated with: an indicator for each batch, then the covariates."""
    n_cells, n_covariates = covariates.shape
    columns = np.column_stack([batch, np.tile(n_batches + np.arange(n_covariates), (n_cells, 1))])
    values = np.column_stack([np.ones(n_cells), covariates])
    offsets = np.arange(n_cells + 1) * (1 + n_covariates)
    return sparse.csr_array((values.ravel(), columns.ravel(), offsets), (n_cells, n_batches + n_covariates))


def regress(moment: sparse.sparray, n_batches: int, crossed: Array) -> Array:
    """The coefficients (R'R)⁻¹ R'Y, from `moment` = R'R and `crossed` = R'Y."""
    sizes = np.maximum(moment.diagonal()[:n_batches, None], 1e-30)
    mixed, among = np.split(sparse.csr_array(moment)[:, n_batches:].toarray(), [n_batches])
    means = mixed / sizes
    inverse = np.linalg.pinv(among - mixed.T @ means, hermitian=True)
    slopes = inverse @ (crossed[n_batches:] - means.T @ crossed[:n_batches])
    return np.vstack([crossed[:n_batches] / sizes - means @ slopes, slopes])
