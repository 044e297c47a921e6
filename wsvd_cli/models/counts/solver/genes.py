"""The genes' half of an iteration, from the sums of a sweep."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.simd import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.solver.curvature import GeneCurvature
from wsvd_cli.models.counts.solver.prior import GeneRidge
from wsvd_cli.models.counts.solver.steps import DAMPING, StepState, flush_tiny
from wsvd_cli.models.counts.solver.sums import SweepSums

_CHUNK = 2**18  # entries of curvature factorised at a time: they stay in cache


def step_genes(
    runner: Runner,
    genes: Genes,
    step_state: StepState,
    sums: SweepSums,
    curvature: GeneCurvature,
    ridge: GeneRidge,
    step_scale: float,
    momentum: float,
) -> tuple[Genes, StepState]:
    """One Newton step for each gene's effects, loadings and batch offsets."""
    (n_genes, n_known), columns = genes.effects.shape, genes.columns
    gradient = sums.gradient.copy()
    gradient[:, columns.loadings] -= ridge.times(genes.loadings)
    shared = cholesky.pack(np.pad(ridge.shared, (n_known, 0))).astype(np.float32)
    diagonal = cholesky.diagonal(gradient.shape[1])

    def solve(rows: slice) -> Array:
        packed = curvature.packed(sums, rows)
        packed += np.outer(ridge.weight[rows].astype(np.float32), shared)
        packed[:, diagonal[columns.effects]] += DAMPING
        packed[:, diagonal[columns.loadings]] += DAMPING + ridge.diagonal[rows]
        return curvature.tempered(sums, cholesky.solve_packed(packed, gradient[rows]))

    size = min(max(_CHUNK // len(shared), 64), 1024) // 64 * 64
    newton = np.concatenate(list(runner.map(solve, (slice(at, at + size) for at in range(0, n_genes, size)))))
    metric = sums.design_moment / sums.design_moment[0, 0]
    step_state = step_state.following(gradient, newton.astype(np.float64), metric, step_scale, momentum)
    stepped = replace(
        genes,
        effects=genes.effects + step_state.step[:, columns.effects],
        loadings=flush_tiny(genes.loadings + step_state.step[:, columns.loadings]),
        batch_offsets=genes.batch_offsets + step_scale * _batch_step(sums),
    )
    return stepped, step_state


def _batch_step(sums: SweepSums) -> Array:
    """Each batch's own Newton step, in exp(offset), less the common part that the intercept takes."""
    score, weight = sums.batch_score, sums.batch_weight + DAMPING
    common = score.sum(axis=0) / (weight.sum(axis=0) + DAMPING)
    return np.log1p(np.clip(score / weight - common, -0.7, 4))
