"""Each cell's and each gene's k × k curvature: exact, or approximate at a small share of the cost.

Exact curvature costs k²/2 for each entry of the matrix. A fit without a prior needs it, because its
weights span many orders of magnitude. Under the variational prior the approximations converge as fast.
"""

from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np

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
        return cls(np.array([*ridge, 0], np.float32), _metrics(genes, gene_weight[None])[0], size, basis)

    def direction(self, gradient: Array, weights: Array, group: Array) -> Array:
        """Newton's direction for each cell. `weights` is used up."""
        weights[:, cholesky.diagonal(self.size)] += self.ridge[: self.size] + DAMPING
        direction = np.zeros_like(gradient)
        direction[:, : self.size] = cholesky.solve_packed(weights, gradient[:, : self.size])
        return direction


@dataclass(frozen=True)
class GroupedCellCurvature(CellCurvature):
    """Each cell's weights are taken as those of a group of similar cells, times a number.

    One generalised eigendecomposition a group then inverts every cell's curvature.
    """

    metrics: Array  # each group's own
    axes: Array
    data_share: Array

    @classmethod
    def of(cls, genes: Genes, gene_weight: Array, ridge: Array, cell_intercept: bool) -> Self:
        """`gene_weight` has a row for each group."""
        size, ridge, whole = len(ridge) + cell_intercept, np.append(ridge, 0), gene_weight.sum(axis=0)
        metrics: Array = _metrics(genes, gene_weight + 1e-9 * whole).astype(np.float64)
        metric = np.average(metrics, axis=0, weights=gene_weight.sum(axis=1))
        scale = (ridge + DAMPING + 1e-6 * np.trace(metric))[:size, None] ** -0.5
        data_share, axes = np.linalg.eigh(metrics[:, :size, :size] * scale * scale.T)
        axes = np.pad(
            axes * scale, ((0, 0), (0, len(ridge) - size), (0, 0))
        )  # a fixed intercept gets no step
        ridge, metric, metrics, axes, data_share = (
            part.astype(np.float32) for part in (ridge, metric, metrics, axes, data_share.clip(0))
        )
        return cls(ridge, metric, size, None, metrics, axes, data_share)

    def direction(self, gradient: Array, weights: Array, group: Array) -> Array:
        along = by_group(gradient, self.axes, group) / (weights * self.data_share[group] + 1)
        return by_group(along, self.axes.mT, group)


def by_group(rows: Array, matrices: Array, group: Array) -> Array:
    """Each row times its group's matrix."""
    products = np.empty((len(rows), matrices.shape[2]), rows.dtype)
    for number in np.flatnonzero(np.bincount(group)):
        members = np.flatnonzero(group == number)
        products[members] = rows[members] @ matrices[number]
    return products


def nearest(factors: Array, centres: Array, metric: Array) -> Array:
    """The number of the centre that each cell is closest to."""
    pulled = (metric @ centres.T).astype(np.float32)
    return (np.vecdot(centres, pulled.T) - 2 * (factors @ pulled)).argmin(axis=1)


def _metrics(genes: Genes, gene_weight: Array) -> Array:
    """The mean of [v | 1]'[v | 1] under each row of weights."""
    design = np.ascontiguousarray(genes.design_for_cells.T)  # genes last, where numpy's loops are long
    roots = np.sqrt(gene_weight.clip(0) / gene_weight.sum(axis=1, keepdims=True), dtype=np.float32)
    return np.stack([(rows := design * root) @ rows.T for root in roots])


@dataclass(frozen=True)
class ExactGeneCurvature:
    """Σ_i w_ij x_i x_i', where x = [known | u]."""

    def group(self, cell_params: Array) -> Array:
        return np.zeros(len(cell_params), np.uint8)

    def for_cells(self, sums: SweepSums, genes: Genes, ridge: Array, cell_intercept: bool) -> CellCurvature:
        return CellCurvature.of(genes, sums.weight, ridge, cell_intercept)

    def measure(self, block: Block, cell_params: Array, genes: Genes, group: Array) -> Sums:
        design = block.design_for_genes(cell_params)
        sums = block.gene_derivatives(cell_params, genes, basis=cholesky.pack_outer(design))
        return sums | {"weight": sums["curvature"][:, 0], "design_moment": design.T @ design}

    def packed(self, sums: SweepSums, rows: slice) -> Array:
        return sums.curvature[rows].astype(np.float32)

    def tempered(self, sums: SweepSums, newton: Array) -> Array:
        return newton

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

    def group(self, cell_params: Array) -> Array:
        return nearest(cell_params[FACTORS], self.centres, self.metric).astype(np.uint8)

    def for_cells(self, sums: SweepSums, genes: Genes, ridge: Array, cell_intercept: bool) -> CellCurvature:
        return GroupedCellCurvature.of(genes, sums.group_weight, ridge, cell_intercept)

    def measure(self, block: Block, cell_params: Array, genes: Genes, group: Array) -> Sums:
        sums = block.gene_derivatives(cell_params, genes, groups=(group, len(self.centres)))
        design = block.design_for_genes(cell_params) * np.exp(block.offset / 2, dtype=np.float32)[:, None]
        members = np.split(
            design[group.argsort(kind="stable")], np.bincount(group, minlength=len(self.centres)).cumsum()
        )
        moments = np.stack([rows.T @ rows for rows in members[:-1]])
        weight = sums["group_weight"].sum(axis=0)
        return sums | {"weight": weight, "group_moments": moments, "design_moment": moments.sum(axis=0)}

    def packed(self, sums: SweepSums, rows: slice) -> Array:
        moments = cholesky.pack(cast(Array, sums.group_moments))
        shapes = moments / np.maximum(moments[:, :1], 1e-30)
        return sums.group_weight[:, rows].T.astype(np.float32) @ shapes.astype(np.float32)

    def tempered(self, sums: SweepSums, newton: Array) -> Array:
        """Newton's step overshoots where it raises η much, as it can for a marker in a small group."""
        totals = cast(Array, sums.group_moments)[:, 0]
        rise = (newton @ (totals / np.maximum(totals[:, :1], 1e-30)).T.astype(np.float32)).max(axis=1).clip(1)
        return newton * ((1 + np.log(rise)) / rise)[:, None]

    def following(self, sums: SweepSums, basis: Array, loadings: Array) -> Self:
        """The next centres, for factors in a new `basis`."""
        totals, rank = cast(Array, sums.group_moments)[:, 0], self.centres.shape[1]
        centres = np.where(
            totals[:, :1] > 0, totals[:, -rank:] / np.maximum(totals[:, :1], 1e-30), self.centres
        )
        return replace(self, centres=centres @ basis, metric=loadings.T @ loadings)


type GeneCurvature = ExactGeneCurvature | GroupedGeneCurvature
