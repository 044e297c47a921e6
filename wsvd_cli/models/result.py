"""What every model returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wsvd_cli.engine.loop import Trace
from wsvd_cli.engine.source import Array

MIN_AUTO_RANK = 2
MAX_AUTO_RANK = 50


@dataclass
class Fit:
    """A fitted model, with a row for every cell and gene of the input, and all that predictions need."""

    model: str  # "poisson", "wsvd" or "ppca"
    scores: Array  # cells × k, float32; zero rows for cells left out
    loadings: Array  # genes × k, orthonormal; zero rows for genes left out
    variance: Array  # of each column of scores, over the cells used
    variance_ratio: Array  # each component's share of the variance, or of the deviance for counts
    gene_intercept: Array
    genes_used: Array
    cells_used: Array
    trace: Trace
    gene_sigma2: Array | None = None
    cell_intercept: Array | None = None
    per_gene: dict[str, Array] = field(default_factory=dict)  # the model's own arrays, genes × anything
    state: dict[str, Any] = field(default_factory=dict)  # its other numbers, strings and small arrays


@dataclass
class Projection:
    """New cells placed in a fitted model's space."""

    scores: Array
    cells_used: Array
    cell_intercept: Array | None = None


def scatter_rows(values: Array, used: Array) -> Array:
    """`values` in the rows marked `used`, and zeros in the others."""
    everything = np.zeros((len(used), *values.shape[1:]), values.dtype)
    everything[used] = values
    return everything


def principal_axes(score_moment: Array, loadings: Array) -> tuple[Array, Array, Array]:
    """Rewrite U V' as (U R) P', with P orthonormal and the columns of U R uncorrelated.

    `score_moment` is U'U over the degrees of freedom and `loadings` is V. Returns R, P and the variances
    of U R, largest first. The largest entry of each column of P is positive.
    """
    basis, triangle = np.linalg.qr(loadings.astype(np.float64))
    variance, turn = np.linalg.eigh(triangle @ score_moment @ triangle.T)
    variance, turn = np.maximum(variance[::-1], 0), turn[:, ::-1]
    axes = basis @ turn
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return triangle.T @ turn * signs, axes * signs, variance
