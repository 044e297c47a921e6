"""The cells' half of an iteration: what a sweep does to each block."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.block import Block, TiledGenes
from wsvd_cli.models.counts.curvature import CellCurvature, GeneCurvature
from wsvd_cli.models.counts.motion import Motion, without_dust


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
class CellStep:
    """What every block is sent."""

    gauge: Gauge
    genes: TiledGenes
    for_cells: CellCurvature
    for_genes: GeneCurvature
    pace: float


def step_cells(block: Block, cells: Cells, shared: CellStep) -> tuple[Cells, Sums]:
    """Move each cell by one Newton step, then measure the genes' derivatives at the new place."""
    free, motion = shared.gauge(block, cells.free), cells.motion.turned(shared.gauge.basis)
    curvature = shared.for_cells
    gradient, weights = block.cell_derivatives(free, shared.genes, curvature.basis)
    gradient -= free * curvature.ridge
    motion = motion.following(gradient, curvature.direction(gradient, weights), curvature.metric, shared.pace)
    moved = Cells(without_dust(free + motion.step), motion)
    _, sums = measure(block, moved, (shared.genes, shared.for_genes))
    sums["cross_moment"] = moved.free[:, :-1].T.astype(np.float64) @ cells.free[:, :-1]
    return moved, sums


def measure(block: Block, cells: Cells, shared: tuple[TiledGenes, GeneCurvature]) -> tuple[Cells, Sums]:
    """All that the objective and the genes' step need from a block."""
    genes, curvature = shared
    scores = cells.free[:, :-1].astype(np.float64)
    moments = {"moment": scores.T @ scores, "regressed": block.regressors.T @ scores}
    return cells, curvature.measure(block, cells.free, genes) | moments
