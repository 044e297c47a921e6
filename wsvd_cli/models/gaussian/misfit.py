"""How much of a new cell the factors leave unexplained."""

from dataclasses import replace
from functools import partial

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource, Rows
from wsvd_cli.engine.sweep import Runner, Sums
from wsvd_cli.models.gaussian.data.preprocessing import Preprocessing
from wsvd_cli.models.gaussian.data.problem import Inputs
from wsvd_cli.models.gaussian.solver.genes import Genes
from wsvd_cli.models.gaussian.solver.layout import cell_rows

_MOST_GENES = 1000
_RUN = 128  # cells
_UNEVEN = 0.3  # the standard deviation of the log of a cell's own noise variance, which the model leaves out


def misfit(
    runner: Runner, inputs: Inputs, preprocessing: Preprocessing, genes: Genes, cell_params: Array
) -> Array:
    """For every cell, the log of its mean squared standardised residual, as a standard score."""
    some = slice(None, None, -(-len(genes.sigma2) // _MOST_GENES))
    poisson = None if preprocessing.poisson is None else preprocessing.poisson[:, some]
    reading = replace(preprocessing, columns=preprocessing.columns[some], poisson=poisson)
    batch = np.zeros(len(cell_params), np.int32) if inputs.batch is None else inputs.batch
    offsets = np.zeros((1, len(genes.sigma2))) if genes.offsets is None else genes.offsets.mean
    blocks = runner.load([*inputs.matrices, MemorySource(batch)], _together, keep=False)
    work = partial(_residuals, reading, genes.sigma2[some], offsets[:, some])
    sums = runner.sweep(blocks, work, genes.mean[some], runner.split(blocks, cell_rows(cell_params)))[1]
    squares, count = np.concatenate(sums["runs"], axis=1)
    freedom = np.maximum(count * (1 - genes.rank / np.maximum(count * some.step, 1)), 1)
    return np.log((squares + 1) / (freedom + 1)) / np.sqrt(2 / freedom + _UNEVEN**2)


def _together(*parts: Rows) -> tuple[Rows, ...]:
    return parts


def _residuals(
    reading: Preprocessing,
    sigma2: Array,
    offsets: Array,
    block: tuple[Array, ...],
    cells: Array,
    genes: Array,
) -> tuple[None, Sums]:
    *matrices, batch = block
    runs = []
    for top in range(0, len(cells), _RUN):
        run = slice(top, top + _RUN)
        values, variance = reading.dense(*(rows[run] for rows in matrices))
        squares = np.square(values - cells[run] @ genes.T - offsets[batch[run]]) / (variance + sigma2)
        runs.append([np.nansum(squares, axis=1), (variance < np.inf).sum(axis=1)])
    return None, {"runs": runs}
