"""The parameters of the linear predictor, and the one layout of their columns.

    η_ij = (cell i's row) · (gene j's row) + gene j's offset in cell i's batch

                  known           factors       intercept
    cell's row    1, covariates   factors u     a
    gene's row    effects         loadings v    1

Each side estimates its own columns, [u | a] or [effects | v], as a regression whose design is the other
side's entries in those columns, [v | 1] or [known | u].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from wsvd_cli.engine.source import Array

MIN_ETA, MAX_ETA = -25.0, 36.0  # η is held between these; two of the greatest 1 + σ²m multiply in float32
POISSON = 1e-15  # a σ² that stands for none, so that one formula serves both likelihoods

# The columns of `cell_params`, which is [u | a], and of any array that is laid out like it.
FACTORS, INTERCEPT = np.s_[..., :-1], np.s_[..., -1]


def cell_params_of(factors: Array, intercept: Array) -> Array:
    """[u | a], in the precision that cells are held in."""
    return np.ascontiguousarray(np.column_stack([factors, intercept]), np.float32)


class GeneColumns(NamedTuple):
    """The columns of [effects | v], and of any array that is laid out like it."""

    effects: slice
    loadings: slice


@dataclass(frozen=True, eq=False)
class Genes:
    """The gene side of the model."""

    effects: Array  # genes × (1 + covariates): the intercept, then the slopes
    loadings: Array  # genes × k
    batch_offsets: Array  # batches × genes, or no rows for a single batch
    sigma2: Array

    def take(self, rows: Array | slice) -> Genes:
        return Genes(self.effects[rows], self.loadings[rows], self.batch_offsets[:, rows], self.sigma2[rows])

    @property
    def columns(self) -> GeneColumns:
        n_known = self.effects.shape[1]
        return GeneColumns(slice(n_known), slice(n_known, None))

    @property
    def rows(self) -> Array:
        """[effects | v | 1]."""
        return np.column_stack([self.effects, self.loadings, np.ones(len(self.loadings))])

    @cached_property
    def design_for_cells(self) -> Array:
        """[v | 1]."""
        return cell_params_of(self.loadings, np.ones(len(self.loadings)))


class Predictor(NamedTuple):
    """All that gives a block of cells its η."""

    known: Array
    cell_params: Array
    levels: Array  # the batches that these cells are in
    batch: Array  # indices into `levels`
    genes: Genes

    @property
    def cell_rows(self) -> Array:
        """[known | u | a]."""
        return np.hstack([self.known, self.cell_params])

    def eta(self) -> Array:
        """Cells × genes."""
        offsets = self.genes.batch_offsets
        return self.cell_rows @ self.genes.rows.T + (offsets[self.levels[self.batch]] if len(offsets) else 0)


@dataclass(frozen=True)
class GeneDerivatives:
    """What a block's cells add to the log-likelihood, and to its derivatives in each gene's parameters."""

    count_term: float  # Σ y (η − log(1 + σ²m)), over all genes
    log_inflation: Array  # Σ log(1 + σ²m)
    fisher_weight: Array  # Σ m / (1 + σ²m)
    fitted_total: Array  # Σ m
    gradient: Array  # score' [known | u]
    curvature: Array  # weight' basis
    batch_score: Array  # the block's batches × genes, or no rows for a single batch
    batch_weight: Array
    group_weight: Array  # groups × genes
