"""A block's observed entries one by one, for the work that products with narrow tables cannot do."""

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, dense
from wsvd_cli.engine.sweep import SomeRows
from wsvd_cli.models.gaussian.data.block import Block, stored_values, with_data


class Entries:
    """Arrays here are laid out as `values`: cells × genes, or one item for each of a few scattered values."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self._rows = dense(block.values) if block.background else block.values
        self.values = stored_values(self._rows)
        self.batch = np.zeros(self._rows.shape[0], np.intp) if block.batch is None else block.batch

    def weights(self, sigma2: Array) -> Array:
        """Before the gene factor."""
        return self.block.entry_weights(sigma2)

    def products(self, cells: Array, genes: Array) -> Array:
        """cells_i · genes_j."""
        if isinstance(self._rows, np.ndarray):
            return cells @ genes.T
        lengths, columns = np.diff(self._rows.indptr), self._rows.indices
        terms = (np.repeat(u, lengths) * v[columns] for u, v in zip(cells.T, genes.T, strict=True))
        return sum(terms, np.zeros(len(columns), cells.dtype))

    def offsets(self, table: Array) -> Array:
        """From a table of batches × genes."""
        if isinstance(self._rows, np.ndarray):
            return table[self.batch]
        return table[np.repeat(self.batch, np.diff(self._rows.indptr)), self._rows.indices]

    def less(self, part: Array) -> Block:
        """The block with `part` taken off its observed values."""
        values = self.values - part
        if not isinstance(self._rows, np.ndarray):
            return self.block.with_values(with_data(self._rows, values))
        if self.block.own is not None:
            values *= self.weights(np.ones(values.shape[1], values.dtype)) > 0
        return self.block.with_values(values)

    def by_batch(self, terms: Array, n_batches: int) -> SomeRows:
        """The sum of `terms` for each batch and gene."""
        present, place = np.unique(self.batch, return_inverse=True)
        members = sparse.csr_array((np.ones(len(place), terms.dtype), (place, np.arange(len(place)))))
        rows = terms if isinstance(self._rows, np.ndarray) else with_data(self._rows, terms)
        return SomeRows(n_batches, present, dense(members @ rows))
