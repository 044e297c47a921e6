"""The genes' half of an iteration, from the sums of a sweep."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from wsvd_cli.engine import cholesky
from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.models.counts.block import Genes
from wsvd_cli.models.counts.cells import is_exact, without_dust
from wsvd_cli.models.counts.motion import DAMPING, Motion
from wsvd_cli.models.counts.prior import GeneRidge

_CHUNK = 2**17  # entries of curvature factorised at a time: they stay in cache


def step_genes(
    runner: Runner, genes: Genes, motion: Motion, sums: Sums, ridge: GeneRidge, pace: float
) -> tuple[Genes, Motion]:
    """One Newton step for each gene's effects, loadings and batch offsets.

    A gene's curvature is Σ over groups of its weight in the group times the group's mean of xx'.
    """
    n_known = genes.effects.shape[1]
    gradient = sums["gradient"].copy()
    gradient[:, n_known:] -= ridge.times(genes.factors)
    moments = sums["group_moments"]
    shapes = cholesky.pack(moments / np.maximum(moments[:, :1, :1], 1e-30)).astype(np.float32)
    shared = cholesky.pack(np.pad(ridge.shared, (n_known, 0))).astype(np.float32)
    diagonal = cholesky.diagonal(gradient.shape[1])

    def solve(span: tuple[int, int]) -> Array:
        rows = slice(*span)
        curvature = sums["curvature"][rows].astype(np.float32)
        if not is_exact(genes.factors.shape[1] + n_known):
            curvature = curvature @ shapes
        curvature += np.outer(ridge.weight[rows].astype(np.float32), shared)
        curvature[:, diagonal] += DAMPING + np.pad(ridge.diagonal[rows], ((0, 0), (n_known, 0)))
        return cholesky.solve(cholesky.factor(curvature), gradient[rows])

    bounds = range(0, len(gradient) + (size := max(1, _CHUNK // shapes.shape[1] // 64) * 64), size)
    newton = np.concatenate(list(runner.map(solve, pairwise(bounds))))
    metric = moments.sum(axis=0) / moments[:, 0, 0].sum()
    motion = motion.following(gradient, newton.astype(np.float64), metric, pace)
    stepped = replace(
        genes,
        effects=genes.effects + motion.step[:, :n_known],
        factors=without_dust(genes.factors + motion.step[:, n_known:]),
        batch_offsets=genes.batch_offsets + pace * _batch_step(sums),
    )
    return stepped, motion


def _batch_step(sums: Sums) -> Array:
    """Each batch's own Newton step, less the common part that the intercept takes."""
    score, weight = sums["batch_score"], sums["batch_weight"] + DAMPING
    common = score.sum(axis=0) / (weight.sum(axis=0) + DAMPING)
    return np.clip(score / weight - common, -1, 1)
