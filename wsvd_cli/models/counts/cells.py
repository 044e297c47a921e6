"""The cells' half of an iteration: what a sweep does to each block."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import eigh

from wsvd_cli.engine import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.block import Block, Genes, TiledGenes
from wsvd_cli.models.counts.motion import DAMPING, Motion

N_GROUPS = 16
EXACT = 12


def is_exact(size: int) -> bool:
    return size <= EXACT


@dataclass(frozen=True)
class Cells:
    """A block's state."""

    free: Array
    motion: Motion

    @classmethod
    def at(cls, free: Array) -> Self:
        free = free.astype(np.float32)
        return cls(free, Motion.still(free))


@dataclass(frozen=True)
class Gauge:
    """A rewriting of [u | a] that leaves η alone, once the genes have made the opposite change."""

    shift: Array  # regressors × (k + 1), subtracted first
    basis: Array

    def __call__(self, block: Block, free: Array) -> Array:
        return (free - (block.regressors @ self.shift).astype(np.float32)) @ self.basis


@dataclass(frozen=True)
class CellSolver:
    """Newton directions for cells, taking each cell's weights as the genes' mean weights times a number.

    One generalised eigendecomposition then inverts every cell's curvature.
    """

    ridge: Array
    axes: Array
    data_share: Array
    metric: Array
    basis: Array

    @classmethod
    def of(cls, genes: Genes, gene_weight: Array, ridge: Array, cell_intercept: bool) -> Self:
        facing, ridge = np.column_stack([genes.factors, np.ones(len(gene_weight))]), np.append(ridge, 0)
        metric = (facing.T * (gene_weight / gene_weight.sum())) @ facing
        size = len(ridge) - (not cell_intercept)
        base = np.diag(ridge + DAMPING + 1e-6 * np.trace(metric))
        data_share, axes = eigh(metric[:size, :size], base[:size, :size])
        axes = np.pad(axes, ((0, len(ridge) - size), (0, 0)))  # a fixed offset gets no step
        facing = genes.tiled.facing_free[:, :size]
        basis = cholesky.pack_outer(facing) if is_exact(size) else np.ones((len(facing), 1))
        return cls(*(part.astype(np.float32) for part in (ridge, axes, data_share.clip(0), metric, basis)))

    def direction(self, gradient: Array, weight: Array) -> Array:
        size = len(self.data_share)
        if not is_exact(size):
            return (gradient @ self.axes / (weight * self.data_share + 1)) @ self.axes.T
        weight[:, cholesky.diagonal(size)] += self.ridge[:size] + DAMPING
        direction = np.zeros_like(gradient)
        direction[:, :size] = cholesky.solve(cholesky.factor(weight), gradient[:, :size])
        return direction


@dataclass(frozen=True)
class Groups:
    """Clusters of similar cells. A gene's weights vary little within one, which makes its curvature cheap."""

    centres: Array  # in u
    metric: Array  # V'V

    @classmethod
    def start(cls, factors: Array) -> Self:
        centres = np.zeros((N_GROUPS, factors.shape[1]))
        rows = np.arange(N_GROUPS)
        centres[rows, rows // 2 % factors.shape[1]] = (-1) ** rows * 1.5 / (1 + rows // 2 // factors.shape[1])
        return cls(centres, factors.T @ factors)

    def assign(self, scores: Array) -> Array:
        pulled = (self.metric @ self.centres.T).astype(np.float32)
        return (np.vecdot(self.centres, pulled.T) - 2 * (scores @ pulled)).argmin(axis=1)

    def moved(self, sums: Sums) -> Array:
        """The centres after a step of k-means."""
        moments, rank = sums["group_moments"], self.centres.shape[1]
        sizes = moments[:, :1, 0]
        return np.where(sizes > 0, moments[:, 0, -rank:] / np.maximum(sizes, 1e-30), self.centres)


@dataclass(frozen=True)
class CellStep:
    """What every block is sent."""

    gauge: Gauge
    genes: TiledGenes
    solver: CellSolver
    groups: Groups
    pace: float


def step_cells(block: Block, cells: Cells, shared: CellStep) -> tuple[Cells, Sums]:
    """Move each cell by one Newton step, then measure the genes' derivatives at the new place."""
    free, motion = shared.gauge(block, cells.free), cells.motion.turned(shared.gauge.basis)
    solver = shared.solver
    gradient, weight = block.cell_derivatives(free, shared.genes, solver.basis)
    gradient -= free * solver.ridge
    motion = motion.following(gradient, solver.direction(gradient, weight), solver.metric, shared.pace)
    moved, sums = measure(
        block, Cells(without_dust(free + motion.step), motion), (shared.genes, shared.groups)
    )
    sums["cross_moment"] = moved.free[:, :-1].T.astype(np.float64) @ cells.free[:, :-1]
    return moved, sums


def measure(block: Block, cells: Cells, shared: tuple[TiledGenes, Groups]) -> tuple[Cells, Sums]:
    """All that the objective and the genes' step need from a block."""
    genes, groups = shared
    scores = cells.free[:, :-1]
    group = groups.assign(scores)
    facing = np.hstack([block.known, scores])
    exact = is_exact(facing.shape[1])
    basis = cholesky.pack_outer(facing) if exact else np.eye(N_GROUPS, dtype=np.float32)[group]
    sums = block.gene_derivatives(cells.free, genes, basis)
    sums["weight"] = sums["curvature"][:, 0] if exact else sums["curvature"].sum(axis=1)
    weighted = facing * np.exp(block.offset / 2, dtype=np.float32)[:, None]
    members = (weighted[group == number] for number in range(N_GROUPS))
    sums["group_moments"] = np.stack([rows.T @ rows for rows in members])
    exact = scores.astype(np.float64)
    sums["moment"], sums["regressed"] = exact.T @ exact, block.regressors.T @ exact
    return cells, sums


def without_dust(values: Array) -> Array:
    """Zero what a dying factor leaves, before its products become subnormal numbers, which are slow."""
    return values * (np.abs(values) > 1e-15)
