"""How far a cell shows genes that its fitted means rule out.

The statistic is Σ_j (y_j − m_j) / (m_j + c), the score for a trace of every gene added to the means. It is
also the intercept's score at σ² = 1/c, so one pass of the likelihood gives it.
"""

from dataclasses import replace

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.engine.sweep import Sums
from wsvd_cli.models.counts.embedding.profiles import split_offsets
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.dispersion import fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import INTERCEPT, Genes
from wsvd_cli.models.counts.problem import Problem

_TRACE = 0.02  # c, in counts
_FITTED = -0.7  # the usual standard score, since a cell's factors have been fitted to its counts
_MOST_OFFSET = 0.7
_DEPTHS = 32


def surprise(problem: Problem, genes: Genes, mean: Array, cell_params: Array, n_known: int) -> Array:
    """A standard score for each cell. `mean` is the genes' in a cell whose offset is 0.

    The offsets of batches from `n_known` on are held down, or they would explain a new type's markers away.
    """
    runner, blocks, offset = problem.runner, problem.blocks, problem.inputs.offset
    excess = (split_offsets(genes, fisher_weight(mean, genes.sigma2))[1] - _MOST_OFFSET).clip(0)
    excess[:n_known] = 0
    traced = replace(genes, batch_offsets=genes.batch_offsets - excess, sigma2=np.full(len(mean), 1 / _TRACE))
    score = np.concatenate(
        runner.sweep(blocks, _score, traced, runner.split(blocks, cell_params))[1]["score"]
    )
    grid = np.linspace(offset.min(), offset.max(), _DEPTHS)
    means = np.outer(np.exp(grid), mean)
    variance = (means * (1 + genes.sigma2 * means) / (means + _TRACE) ** 2).sum(axis=1)
    return score / _TRACE / np.sqrt(np.interp(offset, grid, variance) + 1) - _FITTED


def _score(block: Block, cell_params: Array, genes: Genes) -> tuple[None, Sums]:
    return None, {"score": [block.cell_derivatives(cell_params, genes, None)[0][INTERCEPT].copy()]}
