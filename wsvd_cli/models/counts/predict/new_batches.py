"""The gene offsets of batches that a fit has not seen, from a sample of their cells."""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.parameters import FACTORS, Genes
from wsvd_cli.models.counts.problem import Problem
from wsvd_cli.models.counts.solver.placing import Placer
from wsvd_cli.models.counts.solver.sampling import draw

_ROUNDS = 4
_SAMPLE, _IN_EACH_BATCH = 4096, 200
_TOLERANCE = 1.0
_BATCH_PRECISION = 1.0  # of the prior on a new batch's offsets
_COMPOSITION_PRECISION = 1.0  # of the prior on its mean u: its cells may all be of one type


def with_new_batches(problem: Problem, placer: Placer, n_known: int) -> Placer:
    """`placer`, with offsets for the batches from `n_known` on."""
    batch = problem.inputs.batch
    if not (new := batch >= n_known).any():
        return placer
    chance = np.maximum(_SAMPLE / new.sum(), _IN_EACH_BATCH / np.bincount(batch)[batch]).clip(0, 1)
    sample, genes = problem.rows(draw(chance * new, batch, seed=0)), placer.genes
    for _ in range(_ROUNDS):
        _, sums = problem.runner.sweep(sample.blocks, _measure, replace(placer, genes=genes))
        genes = _step(genes, sums["batch_score"], sums["batch_weight"], n_known)
        genes = _share_with_factors(genes, np.concatenate(sums["factors"]), sample.inputs.batch, n_known)
    return replace(placer, genes=genes)


def _measure(block: Block, _: None, placer: Placer) -> tuple[None, Sums]:
    cell_params = placer.place(block, _TOLERANCE)
    return None, block.gene_derivatives(cell_params, placer.genes) | {"factors": [cell_params[FACTORS]]}


def _step(genes: Genes, score: Array, weight: Array, n_known: int) -> Genes:
    """A Newton step, on the log scale so that it can go far at once."""
    offsets = genes.batch_offsets.copy()
    slope = score[n_known:] - _BATCH_PRECISION * offsets[n_known:]
    offsets[n_known:] += np.log1p((slope / (weight[n_known:] + _BATCH_PRECISION)).clip(-0.8, 4))
    return replace(genes, batch_offsets=offsets)


def _share_with_factors(genes: Genes, factors: Array, batch: Array, n_known: int) -> Genes:
    """Moving all of a new batch's factors, and its offsets the opposite way, leaves η alone.

    So only the priors can say how far.
    """
    loadings, offsets = genes.loadings, genes.batch_offsets
    means = np.zeros((len(offsets), loadings.shape[1]))
    np.add.at(means, batch, factors / np.bincount(batch)[batch, None])
    centred = loadings - loadings.mean(axis=0)  # what all genes share is depth
    precision = _BATCH_PRECISION * centred.T @ centred + _COMPOSITION_PRECISION * np.eye(loadings.shape[1])
    shift = np.linalg.solve(
        precision, (_COMPOSITION_PRECISION * means - _BATCH_PRECISION * offsets @ centred).T
    ).T
    shift[:n_known] = 0
    return replace(genes, batch_offsets=offsets + shift @ loadings.T)
