"""The cells' half of an iteration: what a sweep does to each block."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.solver.curvature import CellCurvature, GeneCurvature
from wsvd_cli.models.counts.solver.steps import StepState, flush_tiny


@dataclass(frozen=True)
class Cells:
    """A block's state."""

    cell_params: Array
    step_state: StepState
    group: Array  # that which the cell's weights were last added to

    @classmethod
    def at(cls, cell_params: Array) -> Self:
        cell_params = cell_params.astype(np.float32)
        return cls(cell_params, StepState.still(cell_params), np.zeros(len(cell_params), np.uint8))


@dataclass(frozen=True)
class Gauge:
    """A rewriting of [u | a] that leaves η alone, once the genes have made the opposite change."""

    shift: Array  # regressors × (k + 1), subtracted first
    basis: Array

    def __call__(self, block: Block, cell_params: Array) -> Array:
        return (cell_params - (block.regressors @ self.shift).astype(np.float32)) @ self.basis


@dataclass(frozen=True)
class CellStep:
    """What every block is sent."""

    gauge: Gauge
    genes: Genes
    for_cells: CellCurvature
    for_genes: GeneCurvature
    step_scale: float
    momentum: float


def step_cells(block: Block, cells: Cells, shared: CellStep) -> tuple[Cells, Sums]:
    """Move each cell by one Newton step, then measure the genes' derivatives at the new place."""
    cell_params = shared.gauge(block, cells.cell_params)
    step_state = cells.step_state.turned(shared.gauge.basis)
    curvature = shared.for_cells
    gradient, weights = block.cell_derivatives(cell_params, shared.genes, curvature.basis)
    gradient -= cell_params * curvature.ridge
    step_state = step_state.following(
        gradient,
        curvature.direction(gradient, weights, cells.group),
        curvature.metric,
        shared.step_scale,
        shared.momentum,
    )
    moved = Cells(flush_tiny(cell_params + step_state.step), step_state, cells.group)
    moved, sums = measure(block, moved, (shared.genes, shared.for_genes))
    sums["cross_moment"] = moved.cell_params[FACTORS].T.astype(np.float64) @ cells.cell_params[FACTORS]
    return moved, sums


def measure(block: Block, cells: Cells, shared: tuple[Genes, GeneCurvature]) -> tuple[Cells, Sums]:
    """All that the objective and the genes' step need from a block."""
    genes, curvature = shared
    factors = cells.cell_params[FACTORS].astype(np.float64)
    moments = {"moment": factors.T @ factors, "regressed": block.regressors.T @ factors}
    cells = replace(cells, group=curvature.group(cells.cell_params))
    return cells, curvature.measure(block, cells.cell_params, genes, cells.group) | moments
