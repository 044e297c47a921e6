"""Choosing genes from the counts themselves."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.stats import MatrixStats

MIN_CELLS = 3
DEFAULT_GENES = 5000
_PEAK_SHARE = 0.75  # of the counts


def variable_genes(stats: MatrixStats, count: int | None, eligible: Array | None = None) -> Array:
    """Mark the `count` genes that vary most beyond depth, or with None every gene that can be fitted.

    The measure is the Poisson deviance from m_ij = cell total × gene share (Townes et al. 2019).
    """
    usable = stats.gene_cells > 0
    if eligible is not None:
        usable &= eligible
    if count is None or usable.sum() <= count:
        return usable
    share = np.where(usable, stats.gene_total, 1) / stats.cell_total.sum()
    return _highest(stats.sum_y_log_share - stats.gene_total * np.log(share), stats, count, usable)


def overdispersed_genes(stats: MatrixStats, count: int | None) -> Array:
    """Mark the `count` genes with the most excess variance, Σ y(y − 1)/m − Σ m, for m as above.

    Unlike the deviance, that finds the markers of rare types. It says nothing of peaks, so of those the
    commonest are marked. With None, `count` is `DEFAULT_GENES`, or as many peaks as hold `_PEAK_SHARE`.
    """
    usable, whole = stats.gene_cells > 0, stats.cell_total.sum()
    pairs = stats.sum_pairs_share * whole / np.where(usable, stats.gene_total, 1)
    held = np.sort(stats.gene_total)[::-1].cumsum()
    binary, spread_thin = pairs.sum() < whole / 2, held[:DEFAULT_GENES][-1] < whole / 2
    if binary or spread_thin:
        enough = max(int(np.searchsorted(held, _PEAK_SHARE * whole)) + 1, DEFAULT_GENES)
        return _highest(stats.gene_total, stats, count or enough, usable)
    return _highest(pairs - stats.gene_total, stats, count or DEFAULT_GENES, usable)


def _highest(measure: Array, stats: MatrixStats, count: int, usable: Array) -> Array:
    """Genes seen in fewer than `MIN_CELLS` cells come last."""
    chosen = np.zeros_like(usable)
    chosen[np.lexsort((-measure, stats.gene_cells < MIN_CELLS, ~usable))[:count]] = True
    return chosen & usable
