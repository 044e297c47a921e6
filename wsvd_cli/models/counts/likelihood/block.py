"""The predictor's two sides, and the likelihood's derivatives on a block of cells.

η = [known | u | a] · [effects | v | 1]' + the batch's offsets, where `known` is 1 and the covariates.
A block's own parameters, [u | a], are called `cell_params`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from wsvd_cli.engine.simd.vectors import aligned, from_panels, to_panels
from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import SomeRows, Sums
from wsvd_cli.models.counts.likelihood.kernels import WORKSPACE, GeneSums, Predictor, cell_pass, gene_pass
from wsvd_cli.models.counts.likelihood.tiles import TILE, Tiles, sort_into_tiles
from wsvd_cli.models.counts.regression import regressors

_LN2 = np.log(2)


@dataclass(frozen=True)
class Genes:
    """The gene side of the model."""

    effects: Array  # genes × (1 + covariates)
    loadings: Array  # genes × k
    batch_offsets: Array  # batches × genes, or no rows for a single batch
    sigma2: Array

    @cached_property
    def tiled(self) -> TiledGenes:
        """The same, padded to whole tiles with genes whose mean is nil."""
        n_genes, n_known = self.effects.shape
        side = np.zeros((-(-n_genes // TILE) * TILE, n_known + self.loadings.shape[1] + 1))
        side[:n_genes] = np.column_stack([self.effects, self.loadings, np.ones(n_genes)])
        side[n_genes:, 0] = -100
        return TiledGenes(
            by_tile=to_panels(side.T / _LN2, TILE),
            batch_offsets=to_panels(self.batch_offsets / _LN2, TILE),
            sigma2=to_panels(self.sigma2[None], TILE),
            design_for_cells=side[:, n_known:].astype(np.float32),
        )


@dataclass(frozen=True)
class TiledGenes:
    """`Genes` as the kernels take them: tiles × anything × `TILE`, with logarithms to base 2."""

    by_tile: Array
    batch_offsets: Array
    sigma2: Array
    design_for_cells: Array  # [v | 1], with a row a gene


@dataclass(frozen=True)
class Block:
    """Some cells' counts, and what is known about those cells."""

    tiles: Tiles
    offset: Array  # the log of the relative total, or of the size factor
    levels: Array  # the batches that these cells are in
    batch: Array  # indices into `levels`
    known: Array
    regressors: sparse.csr_array  # an indicator for each batch, then the covariates

    @classmethod
    def prepare(
        cls, rows: Rows, offset: Array, batch: Array, covariates: Array, *, position: Array, n_batches: int
    ) -> Block:
        tiles = sort_into_tiles(rows, position, int(position.max()) + 1)
        known = np.column_stack([np.ones(len(offset)), covariates]).astype(np.float32)
        levels, local = np.unique(batch, return_inverse=True)
        return cls(
            tiles, offset, levels, local.astype(np.int32), known, regressors(batch, n_batches, covariates)
        )

    def crossed(self, values: Array, weight: Array) -> SomeRows:
        """The weighted regressors, transposed, times the matrix with `values` in place of the counts."""
        n_regressors, covariates = self.regressors.shape[1], self.known[:, 1:]
        by_batch = self.tiles.by_level(values, weight, self.batch, len(self.levels))
        by_covariate = self.tiles.times(values, covariates * weight, transposed=True).T
        rows = np.append(self.levels, np.arange(n_regressors - covariates.shape[1], n_regressors))
        return SomeRows(n_regressors, rows, np.vstack([by_batch, by_covariate]))

    def design_for_genes(self, cell_params: Array) -> Array:
        """[known | u]."""
        return np.hstack([self.known, cell_params[:, :-1]])

    def cell_derivatives(
        self, cell_params: Array, genes: TiledGenes, basis: Array | None
    ) -> tuple[Array, Array]:
        """The gradient in `cell_params`, and the weights times `basis`, which has a row a gene.

        Without a `basis`, the sum of each cell's weights.
        """
        basis = genes.design_for_cells[:, :0] if basis is None else basis
        results = aligned(*cell_params.shape), aligned(len(cell_params), max(basis.shape[1], 1))
        cell_pass(
            self.tiles,
            self._predictor(cell_params, genes),
            genes.design_for_cells,
            basis,
            *results,
            aligned(WORKSPACE),
        )
        return results

    def gene_derivatives(
        self,
        cell_params: Array,
        genes: TiledGenes,
        *,
        basis: Array | None = None,
        groups: tuple[Array, int] | None = None,
    ) -> Sums:
        """Sums over the cells, for each gene.

        The weights are multiplied by `basis`, and added up in `groups` (each cell's, and how many there are).
        """
        predictor, design_rows = self._predictor(cell_params, genes), self.design_for_genes(cell_params)
        basis, (group, n_groups) = design_rows[:, :0] if basis is None else basis, groups or (self.batch, 0)
        n_across, n_levels, _ = predictor.batch_offsets.shape
        sums = GeneSums(
            gradient=aligned(n_across, design_rows.shape[1], TILE),
            curvature=aligned(n_across, basis.shape[1], TILE),
            likelihood=np.zeros((n_across, 3, TILE)),
            batch_score=aligned(n_across, n_levels, TILE),
            batch_weight=aligned(n_across, n_levels, TILE),
            group_weight=aligned(n_across, n_groups, TILE),
        )
        gene_pass(self.tiles, predictor, design_rows, basis, group.astype(np.int32), sums, aligned(WORKSPACE))
        n_genes, n_batches = self.tiles.n_genes, genes.batch_offsets.shape[1]
        found = GeneSums(*(from_panels(part, n_genes) for part in sums))
        return {
            "gradient": found.gradient.T,  # in [effects | v]
            "curvature": found.curvature.T,
            "count_term": _LN2 * sums.likelihood[:, 0].sum(),  # Σ y (η − log(1 + σ²m))
            "log_spread": _LN2 * found.likelihood[1],  # Σ log(1 + σ²m)
            "fisher_weight": found.likelihood[2],  # Σ m / (1 + σ²m)
            "batch_score": SomeRows(n_batches, self.levels[:n_levels], found.batch_score),
            "batch_weight": SomeRows(n_batches, self.levels[:n_levels], found.batch_weight),
            "group_weight": found.group_weight,
        }

    def _predictor(self, cell_params: Array, genes: TiledGenes) -> Predictor:
        offsets = genes.batch_offsets
        offsets = offsets.take(self.levels, axis=1) if len(self.levels) < offsets.shape[1] else offsets
        return Predictor(
            np.hstack([self.known, cell_params]), self.batch, genes.by_tile, offsets, genes.sigma2
        )
