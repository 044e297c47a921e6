"""Choosing genes from the counts themselves."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.survey import Survey

MIN_CELLS = 3


def variable_genes(survey: Survey, count: int | None, eligible: Array | None = None) -> Array:
    """Mark the `count` genes that vary most beyond depth, or with None every gene that can be fitted.

    The measure is Pearson's χ² against m_ij = cell total × gene share. A gene seen in few cells reaches a
    large χ² by chance, so the excess over its expectation is divided by its standard deviation.
    """
    usable = survey.gene_cells > 0
    if eligible is not None:
        usable &= eligible
    if count is None or usable.sum() <= count:
        return usable
    depth = survey.cell_total[survey.cell_total > 0]
    share = np.where(usable, survey.gene_total, 1) / depth.sum()
    chi_square = survey.gene_square / share - survey.gene_total
    excess = (chi_square - len(depth)) / np.sqrt(2 * len(depth) + (1 / depth).sum() / share)
    order = np.lexsort((-excess, survey.gene_cells < MIN_CELLS, ~usable))
    chosen = np.zeros_like(usable)
    chosen[order[:count]] = True
    return chosen
