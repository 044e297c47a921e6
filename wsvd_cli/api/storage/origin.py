"""Recognise the matrix that a fit was made from, after cells and genes have been removed or reordered."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from wsvd_cli.engine.source import RowSource
from wsvd_cli.models.axes import PerCell, PerGene
from wsvd_cli.models.stats import MatrixStats

_SAMPLE_CELLS = 512


@dataclass(frozen=True)
class Origin:
    """One entry of each cell. Format 1 has none."""

    is_counts: bool
    entry: PerCell | None = None  # the gene's position, or −1, and the value
    position: PerGene | None = None

    @classmethod
    def of(cls, stats: MatrixStats) -> Self:
        return cls(stats.is_counts, stats.cell_entry, np.arange(len(stats.gene_total), dtype=np.int32))

    def matches(self, source: RowSource) -> bool:
        """Whether the first cells hold what they held."""
        rows = source.read(0, min(_SAMPLE_CELLS, source.shape[0]))
        if self.is_counts and np.any((rows if isinstance(rows, np.ndarray) else rows.data) % 1):
            return False
        if self.entry is None or self.position is None:
            return True
        genes, values = self.entry[: rows.shape[0]].T
        cells = np.flatnonzero(np.isin(genes, self.position))
        order = np.argsort(self.position)
        columns = order[np.searchsorted(self.position, genes[cells], sorter=order)]
        if not len(cells):
            return True
        found = rows[cells, columns]
        return bool((np.isclose(found, values[cells], atol=0) | np.isnan(found)).all())
