"""The predictor's two sides, and the likelihood's derivatives on a block of cells.

η = [known | u | a] · [effects | v | 1]' + the batch's offsets, where `known` is 1 and the covariates.
A block's own parameters, [u | a], are called `free`.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from wsvd_cli.engine.blas import aligned
from wsvd_cli.engine.source import Array, Rows
from wsvd_cli.engine.sweep import SomeRows, Sums
from wsvd_cli.models.counts.kernels import N_SUMS, TILE, WORKSPACE, derivatives
from wsvd_cli.models.counts.regression import regressors
from wsvd_cli.models.counts.tiles import Tiles, sort_into_tiles


@dataclass(frozen=True)
class Genes:
    """The gene side of the model."""

    effects: Array  # genes × (1 + covariates)
    factors: Array  # genes × k
    batch_offsets: Array  # batches × genes, or no rows for a single batch
    sigma2: Array

    @cached_property
    def tiled(self) -> "TiledGenes":
        """The same, padded to whole tiles with genes whose mean is nil."""
        n_genes, n_known = self.effects.shape
        padded = -(-n_genes // TILE) * TILE
        side = np.zeros((padded, n_known + self.factors.shape[1] + 1), np.float32)
        side[:n_genes, :n_known], side[:n_genes, n_known:-1], side[:n_genes, -1] = (
            self.effects,
            self.factors,
            1,
        )
        side[n_genes:, 0] = -100
        by_tile = aligned(padded // TILE, side.shape[1], TILE)
        by_tile[:] = side.reshape(-1, TILE, side.shape[1]).swapaxes(1, 2)
        offsets, sigma2 = np.zeros((len(self.batch_offsets), padded), np.float32), np.ones(padded, np.float32)
        offsets[:, :n_genes], sigma2[:n_genes] = self.batch_offsets, self.sigma2
        return TiledGenes(by_tile, offsets, sigma2, np.ascontiguousarray(side[:, n_known:]))


@dataclass(frozen=True)
class TiledGenes:
    """`Genes` as the kernel takes them."""

    by_tile: Array
    batch_offsets: Array
    sigma2: Array
    facing_free: Array  # [v | 1]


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
    ) -> "Block":
        tiles = sort_into_tiles(rows, position, int(position.max()) + 1)
        known = np.column_stack([np.ones(len(offset)), covariates]).astype(np.float32)
        levels, local = np.unique(batch, return_inverse=True)
        return cls(
            tiles, offset, levels, local.astype(np.int32), known, regressors(batch, n_batches, covariates)
        )

    def crossed(self, values: Array, weight: Array | float = 1) -> SomeRows:
        """The weighted regressors, transposed, times the matrix with `values` in place of the counts."""
        present = np.unique(self.regressors.indices)
        product = self.tiles.times(values, self.regressors[:, present].toarray() * weight, transposed=True)
        return SomeRows(self.regressors.shape[1], present, product.T)

    def facing_genes(self, free: Array) -> Array:
        """[known | u]."""
        return np.hstack([self.known, free[:, :-1]])

    def cell_derivatives(self, free: Array, genes: TiledGenes, basis: Array) -> tuple[Array, ...]:
        """The log-likelihood's gradient in `free`, and the weights times `basis`, which has a row a gene."""
        return self._derivatives(free, genes, False, genes.facing_free, basis, (self.batch, 0))[:2]

    def gene_derivatives(
        self,
        free: Array,
        genes: TiledGenes,
        *,
        basis: Array | None = None,
        groups: tuple[Array, int] | None = None,
    ) -> Sums:
        """Sums over the cells, for each gene.

        The weights are multiplied by `basis`, and added up in `groups` (each cell's, and how many there are).
        """
        basis = np.empty((len(free), 0), np.float32) if basis is None else basis
        found = self._derivatives(
            free, genes, True, self.facing_genes(free), basis, groups or (self.batch, 0)
        )
        gradient, curvature, sums, batch_score, batch_weight, group_weight = found
        n_genes, n_batches = self.tiles.n_genes, len(genes.batch_offsets)
        return {
            "gradient": self._by_gene(gradient),  # in [effects | v]
            "curvature": self._by_gene(curvature),
            "count_term": sums[0, :n_genes].sum(),  # Σ y (η − log(1 + σ²m))
            "log_spread": sums[1, :n_genes],  # Σ log(1 + σ²m)
            "fisher_weight": sums[2, :n_genes],  # Σ m / (1 + σ²m)
            "batch_score": SomeRows(n_batches, self.levels, batch_score[:, :n_genes]),
            "batch_weight": SomeRows(n_batches, self.levels, batch_weight[:, :n_genes]),
            "group_weight": group_weight[:, :n_genes],
        }

    def _by_gene(self, by_tile: Array) -> Array:
        n_across = self.tiles.n_across
        rows = by_tile.reshape(n_across, len(by_tile) // n_across, TILE).swapaxes(1, 2)
        return rows.reshape(n_across * TILE, rows.shape[2])[: self.tiles.n_genes]

    def _derivatives(
        self,
        free: Array,
        genes: TiledGenes,
        for_genes: bool,
        facing: Array,
        basis: Array,
        groups: tuple[Array, int],
    ) -> tuple[Array, ...]:
        offsets = genes.batch_offsets
        offsets = offsets[self.levels] if len(self.levels) < len(offsets) else offsets
        padded, n_batches = len(genes.sigma2) * for_genes, len(offsets)
        widths = (facing.shape[1], basis.shape[1])
        shapes = [(padded // TILE * width, TILE) if for_genes else (len(free), width) for width in widths]
        results = (
            *(aligned(*shape) for shape in shapes),
            np.zeros((N_SUMS, padded)),
            *(aligned(levels, padded) for levels in (n_batches, n_batches, groups[1])),
        )
        counts = (self.tiles.starts, self.tiles.places, self.tiles.counts)
        cell_side = (np.hstack([self.known, free]), self.batch, groups[0].astype(np.int32))
        gene_side = (genes.by_tile, offsets, genes.sigma2)
        derivatives(*counts, *cell_side, *gene_side, for_genes, facing, basis, *results, aligned(WORKSPACE))  # type: ignore[call-arg]
        return results
