"""A block of cells, as the solver sees it."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wsvd_cli.engine.jit import COMPILED
from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import SomeRows, Sums
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes, Predictor
from wsvd_cli.models.counts.likelihood.plain import PlainCounts
from wsvd_cli.models.counts.likelihood.tiled import TiledCounts
from wsvd_cli.models.counts.regression import regressors

Counts: type[PlainCounts | TiledCounts] = TiledCounts if COMPILED else PlainCounts


@dataclass(frozen=True)
class Block:
    """Some cells' counts, and what is known about those cells."""

    counts: PlainCounts | TiledCounts
    offset: Array  # the log of the relative total, or of the size factor
    levels: Array  # the batches that these cells are in
    batch: Array  # indices into `levels`
    known: Array  # 1, then the covariates
    regressors: sparse.csr_array  # an indicator for each batch, then the covariates

    @classmethod
    def prepare(
        cls, rows: Rows, offset: Array, batch: Array, covariates: Array, *, position: Array, n_batches: int
    ) -> Block:
        """Column j of `rows` becomes gene `position[j]`, or is left out where that is −1."""
        counts, design = Counts.of(rows, position), regressors(batch, n_batches, covariates)
        known = np.column_stack([np.ones(len(offset)), covariates]).astype(np.float32)
        levels, local = np.unique(batch, return_inverse=True)
        return cls(counts, offset, levels, local.astype(np.int32), known, design)

    def take(self, wanted: Array) -> Block:
        """The cells marked in `wanted`."""
        offset, batch, known, design = (
            part[wanted] for part in (self.offset, self.batch, self.known, self.regressors)
        )
        return Block(self.counts.take(wanted), offset, self.levels, batch, known, design)

    def crossed(self, values: Array, weight: Array) -> SomeRows:
        """The weighted regressors, transposed, times the matrix with `values` in place of the counts."""
        n_regressors, covariates = self.regressors.shape[1], self.known[:, 1:]
        by_batch = self.counts.by_level(values, weight, self.batch, len(self.levels))
        by_covariate = self.counts.times(values, covariates * weight, transposed=True).T
        rows = np.append(self.levels, np.arange(n_regressors - covariates.shape[1], n_regressors))
        return SomeRows(n_regressors, rows, np.vstack([by_batch, by_covariate]))

    def design_for_genes(self, cell_params: Array) -> Array:
        """[known | u]."""
        return np.hstack([self.known, cell_params[FACTORS]])

    def predictor(self, cell_params: Array, genes: Genes) -> Predictor:
        return Predictor(self.known, cell_params, self.levels, self.batch, genes)

    def cell_derivatives(self, cell_params: Array, genes: Genes, basis: Array | None) -> tuple[Array, Array]:
        """The gradient in `cell_params`, and the weights times `basis`, which has a row a gene.

        Without a `basis`, the sum of each cell's weights.
        """
        basis = genes.design_for_cells[:, :0] if basis is None else basis
        return self.counts.cell_derivatives(self.predictor(cell_params, genes), basis)

    def gene_derivatives(
        self,
        cell_params: Array,
        genes: Genes,
        *,
        basis: Array | None = None,
        groups: tuple[Array, int] | None = None,
    ) -> Sums:
        """The fields of `GeneDerivatives`, ready to be added up over blocks.

        The weights are multiplied by `basis`, and added up in `groups` (each cell's, and how many there are).
        """
        design = self.design_for_genes(cell_params)
        basis, (group, n_groups) = design[:, :0] if basis is None else basis, groups or (self.batch, 0)
        found = self.counts.gene_derivatives(
            self.predictor(cell_params, genes), design, basis, group, n_groups
        )
        n_batches, levels = len(genes.batch_offsets), self.levels[: len(found.batch_score)]
        return vars(found) | {
            "batch_score": SomeRows(n_batches, levels, found.batch_score),
            "batch_weight": SomeRows(n_batches, levels, found.batch_weight),
        }
