"""The counts and the design, cut down to the cells and genes in use and loaded as blocks."""

from functools import cached_property, partial

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, RowSource, RowSubset
from wsvd_cli.engine.sweep import Blocks, Runner, SomeRows, Sums
from wsvd_cli.models.counts.design import CellInputs
from wsvd_cli.models.counts.likelihood.block import Block
from wsvd_cli.models.counts.likelihood.dispersion import CountTable, fisher_weight
from wsvd_cli.models.counts.likelihood.parameters import Genes
from wsvd_cli.models.counts.regression import regressors


class Problem:
    """Blocks of counts. Column j of `source` is gene `position[j]`, or unused where that is −1."""

    def __init__(self, runner: Runner, source: RowSource, inputs: CellInputs, position: Array) -> None:
        self.runner, self.inputs, self.n_cells = runner, inputs, source.shape[0]
        self.source, self.position = source, position
        prepare = partial(Block.prepare, position=position, n_batches=inputs.n_batches)
        self.blocks: Blocks = runner.load([source, *inputs.sources()], prepare)

    def rows(self, rows: Array) -> Problem:
        """The same for some of the cells, in their order."""
        if len(rows) == self.n_cells:
            return self
        source = RowSubset(self.source, rows, self.source.stored * len(rows) // self.n_cells)
        return Problem(self.runner, source, self.inputs.rows(rows), self.position)

    @cached_property
    def _tallies(self) -> Sums:
        return self.runner.sweep(self.blocks, _tally, self.inputs.n_batches)[1]

    @property
    def batch_totals(self) -> Array:
        """Batches × genes."""
        return self._tallies["totals"]

    @cached_property
    def table(self) -> CountTable:
        return CountTable.of(self._tallies["table"], self.batch_totals.sum(axis=0))

    @cached_property
    def mean(self) -> Array:
        """Each gene's mean count in a cell whose offset is 0."""
        return np.maximum(self.table.totals, 1e-3) / np.exp(self.inputs.offset).sum()

    def weight(self, sigma2: Array) -> Array:
        """c: the Fisher weight of each gene at its mean."""
        return fisher_weight(self.mean, sigma2)

    @cached_property
    def regressors(self) -> sparse.csr_array:
        return regressors(self.inputs.batch, self.inputs.n_batches, self.inputs.covariates)

    @cached_property
    def regressor_moment(self) -> sparse.sparray:
        return self.regressors.T @ self.regressors

    def null_genes(self, sigma2: Array, rank: int) -> Genes:
        """Each gene at its mean in each batch, with loadings of zero."""
        inputs, n_genes = self.inputs, len(sigma2)
        effects = np.zeros((n_genes, 1 + inputs.covariates.shape[1]))
        effects[:, 0] = np.log(self.mean)
        offsets = np.empty((0, n_genes))
        if inputs.n_batches > 1:
            expected = np.outer(np.bincount(inputs.batch, np.exp(inputs.offset), inputs.n_batches), self.mean)
            offsets = np.log((self.batch_totals + 0.1) / (expected + 0.1))
        return Genes(effects, np.zeros((n_genes, rank)), offsets, sigma2)


def positions(genes: Array, n_columns: int) -> Array:
    """For each column its place among `genes`, or −1."""
    position = np.full(n_columns, -1, np.int32)
    position[genes] = np.arange(len(genes))
    return position


def cells_of(source: RowSource, used: Array) -> RowSource:
    """The rows marked in `used`. The others are taken to be nearly empty."""
    return source if used.all() else RowSubset(source, np.flatnonzero(used), source.stored)


def _tally(block: Block, state: None, n_batches: int) -> tuple[None, Sums]:
    counts = block.counts
    totals = counts.by_level(counts.values, np.ones(len(block.batch)), block.batch, len(block.levels))
    return None, {"table": counts.count_table(), "totals": SomeRows(n_batches, block.levels, totals)}
