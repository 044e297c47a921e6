"""A row source over some of another's columns."""

from dataclasses import dataclass

import numpy as np

from wsvd_cli.engine.source import Array, MemorySource, Rows, RowSource
from wsvd_cli.io.checks import canonical


@dataclass(frozen=True)
class _Columns:
    source: RowSource
    columns: Array

    on_disk = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], len(self.columns)

    @property
    def stored(self) -> int:
        """An upper bound, which spares a pass over the file."""
        return min(self.source.stored, self.shape[0] * self.shape[1])

    def read(self, start: int, stop: int) -> Rows:
        rows = self.source.read(start, stop)
        return (
            rows.take(self.columns, axis=1)
            if isinstance(rows, np.ndarray)
            else canonical(rows[:, self.columns])
        )


def select_columns(source: RowSource, columns: Array) -> RowSource:
    """Those columns of `source`, in that order."""
    if np.array_equal(columns, np.arange(source.shape[1])):
        return source
    selected = _Columns(source, columns)
    return selected if source.on_disk else MemorySource(selected.read(0, source.shape[0]))
