"""Choosing genes from the counts themselves."""

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.models.survey import Survey

MIN_CELLS = 3


def variable_genes(survey: Survey, count: int | None, eligible: Array | None = None) -> Array:
    """Mark the `count` genes that vary most beyond depth, or with None every gene that can be fitted.

    The measure is the Poisson deviance from m_ij = cell total × gene share (Townes et al. 2019).
    Genes seen in fewer than `MIN_CELLS` cells come last.
    """
    usable = survey.gene_cells > 0
    if eligible is not None:
        usable &= eligible
    if count is None or usable.sum() <= count:
        return usable
    share = np.where(usable, survey.gene_total, 1) / survey.cell_total.sum()
    deviance = survey.gene_entropy - survey.gene_total * np.log(share)
    order = np.lexsort((-deviance, survey.gene_cells < MIN_CELLS, ~usable))
    chosen = np.zeros_like(usable)
    chosen[order[:count]] = True
    return chosen
