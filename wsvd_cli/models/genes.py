"""Choosing genes from the counts themselves."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.stats import MatrixStats

MIN_CELLS = 3


def variable_genes(stats: MatrixStats, count: int | None, eligible: Array | None = None) -> Array:
    """Mark the `count` genes that vary most beyond depth, or with None every gene that can be fitted.

    The measure is the Poisson deviance from m_ij = cell total × gene share (Townes et al. 2019).
    Genes seen in fewer than `MIN_CELLS` cells come last.
    """
    usable = stats.gene_cells > 0
    if eligible is not None:
        usable &= eligible
    if count is None or usable.sum() <= count:
        return usable
    share = np.where(usable, stats.gene_total, 1) / stats.cell_total.sum()
    deviance = stats.sum_y_log_share - stats.gene_total * np.log(share)
    order = np.lexsort((-deviance, stats.gene_cells < MIN_CELLS, ~usable))
    chosen = np.zeros_like(usable)
    chosen[order[:count]] = True
    return chosen
