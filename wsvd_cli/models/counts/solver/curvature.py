"""Each cell's and each gene's k × k curvature: exact, or approximate at a small share of the cost.

Exact curvature costs k²/2 for each entry of the matrix. A fit without a prior needs it, because its
weights span many orders of magnitude. Under the variational prior the approximations converge as fast.
"""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
from scipy.linalg import eigh

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.solver.steps import DAMPING
from wsvd_cli.models.counts.solver.sums import SweepSums

N_GROUPS = 16


@dataclass(frozen=True)
class CellCurvature:
    """Exact. `ridge` and `metric` cover [u | a]; `size` leaves out a when it is fixed."""

    ridge: Array
    metric: Array  # the mean of [v | 1]'[v | 1] over the genes, by weight
    size: int
    basis: Array | None  # what the weights are multiplied by

    @classmethod
    def of(cls, genes: Genes, gene_weight: Array, ridge: Array, cell_intercept: bool) -> CellCurvature:
        size = len(ridge) + cell_intercept
        basis = cholesky.pack_outer(genes.design_for_cells[:, :size])
        return cls(
            np.array([*ridge, 0], np.float32), _metric(genes, gene_weight).astype(np.float32), size, basis
        )

    def direction(self, gradient: Array, weights: Array) -> Array:
        """Newton's direction for each cell. `weights` is used up."""
        weights[:, cholesky.diagonal(self.size)] += self.ridge[: self.size] + DAMPING
        direction = np.zeros_like(gradient)
        direction[:, : self.size] = cholesky.solve_packed(weights, gradient[:, : self.size])
        return direction


@dataclass(frozen=True)
class SharedCellCurvature(CellCurvature):
    """Each cell's weights are taken as the genes' mean weights times a number.

    One generalised eigendecomposition then inverts every cell's curvature.
    """

    axes: Array
    data_share: Array

    @classmethod
    def of(cls, genes: Genes, gene_weight: Array, ridge: Array, cell_intercept: bool) -> CellCurvature:
        size, metric, ridge = len(ridge) + cell_intercept, _metric(genes, gene_weight), np.append(ridge, 0)
        base = np.diag(ridge + DAMPING + 1e-6 * np.trace(metric))
        data_share, axes = eigh(metric[:size, :size], base[:size, :size])
        axes = np.vstack([axes, np.zeros((len(ridge) - size, size))])  # a fixed intercept gets no step
        ridge, metric, axes, data_share = (
            part.astype(np.float32) for part in (ridge, metric, axes, data_share)
        )
        return cls(ridge, metric, size, None, axes, data_share.clip(0))

    def direction(self, gradient: Array, weights: Array) -> Array:
        return (gradient @ self.axes / (weights * self.data_share + 1)) @ self.axes.T


def _metric(genes: Genes, gene_weight: Array) -> Array:
    design = genes.design_for_cells
    return (design.T * (gene_weight / gene_weight.sum())) @ design


@dataclass(frozen=True)
class ExactGeneCurvature:
    """Σ_i w_ij x_i x_i', where x = [known | u]."""

    def measure(self, block: Block, cell_params: Array, genes: Genes) -> Sums:
        design = block.design_for_genes(cell_params)
        sums = block.gene_derivatives(cell_params, genes, basis=cholesky.pack_outer(design))
        return sums | {"weight": sums["curvature"][:, 0], "design_moment": design.T @ design}

    def packed(self, sums: SweepSums, rows: slice) -> Array:
        return sums.curvature[rows].astype(np.float32)

    def following(self, sums: SweepSums, basis: Array, loadings: Array) -> Self:
        return self


@dataclass(frozen=True)
class GroupedGeneCurvature:
    """Σ over groups of similar cells of the gene's weight in the group times the group's mean of xx'.

    The groups come from k-means, which takes one step in each sweep.
    """

    centres: Array  # in u
    metric: Array  # V'V

    @classmethod
    def start(cls, metric: Array) -> Self:
        """Centres on either side of each leading factor."""
        rank, groups = len(metric), np.arange(N_GROUPS)
        centres = np.zeros((N_GROUPS, rank))
        centres[groups, groups // 2 % rank] = (-1) ** groups * 1.5 / (1 + groups // 2 // rank)
        return cls(centres, metric)

    def measure(self, block: Block, cell_params: Array, genes: Genes) -> Sums:
        pulled = (self.metric @ self.centres.T).astype(np.float32)
        group = (np.vecdot(self.centres, pulled.T) - 2 * (cell_params[FACTORS] @ pulled)).argmin(axis=1)
        sums = block.gene_derivatives(cell_params, genes, groups=(group, N_GROUPS))
        design = block.design_for_genes(cell_params) * np.exp(block.offset / 2, dtype=np.float32)[:, None]
        members = np.split(
            design[group.argsort(kind="stable")], np.bincount(group, minlength=N_GROUPS).cumsum()
        )
        moments = np.stack([rows.T @ rows for rows in members[:-1]])
        weight = sums["group_weight"].sum(axis=0)
        return sums | {"weight": weight, "group_moments": moments, "design_moment": moments.sum(axis=0)}

    def packed(self, sums: SweepSums, rows: slice) -> Array:
        moments = cholesky.pack(cast(Array, sums.group_moments))
        shapes = moments / np.maximum(moments[:, :1], 1e-30)
        return sums.group_weight[:, rows].T.astype(np.float32) @ shapes.astype(np.float32)

    def following(self, sums: SweepSums, basis: Array, loadings: Array) -> Self:
        """The next centres, for factors in a new `basis`."""
        totals, rank = cast(Array, sums.group_moments)[:, 0], self.centres.shape[1]
        centres = np.where(
            totals[:, :1] > 0, totals[:, -rank:] / np.maximum(totals[:, :1], 1e-30), self.centres
        )
        return replace(self, centres=centres @ basis, metric=loadings.T @ loadings)


type GeneCurvature = ExactGeneCurvature | GroupedGeneCurvature
