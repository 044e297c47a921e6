"""The samples' matrices as one, with their genes in one order."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, Rows, RowSource, as_sparse, dense
from wsvd_cli.io.checks import canonical


@dataclass(frozen=True)
class Placed:
    """Some columns of a source. Where `columns` is -1 the values are NaN or, without `gaps`, not stored."""

    source: RowSource
    columns: Array
    gaps: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.source.shape[0], len(self.columns)

    @property
    def stored(self) -> int:
        """An upper bound, the same whether or not the source is in memory."""
        added = self.shape[0] * int((self.columns < 0).sum()) * self.gaps
        return min(self.source.stored + added, self.shape[0] * self.shape[1])

    @property
    def on_disk(self) -> bool:
        return self.source.on_disk

    def read(self, start: int, stop: int) -> Rows:
        rows, absent = self.source.read(start, stop), self.columns < 0
        if self.gaps and absent.any():
            gap = np.full((stop - start, 1), np.nan, np.result_type(rows.dtype, np.float32))
            if isinstance(rows, np.ndarray):
                return np.hstack([rows, gap]).take(self.columns, axis=1)
            return canonical(sparse.hstack([rows, sparse.csr_array(gap)], "csr")[:, self.columns])
        if isinstance(rows, np.ndarray) and not absent.any():
            return rows.take(self.columns, axis=1)
        taken = as_sparse(rows)[:, self.columns[~absent]]
        indices = (
            np.flatnonzero(~absent).astype(taken.indices.dtype)[taken.indices]
            if absent.any()
            else taken.indices
        )
        return canonical(sparse.csr_array((taken.data, indices, taken.indptr), (stop - start, len(absent))))


def placed(source: RowSource, columns: Array, gaps: bool) -> RowSource:
    return source if np.array_equal(columns, np.arange(source.shape[1])) else Placed(source, columns, gaps)


@dataclass(frozen=True)
class Stacked:
    """Sources of one width, one below another. The rows are dense only if those of every source are."""

    parts: list[RowSource]
    starts: list[int]  # of each part, and then the number of rows
    stored: int
    dtype: np.dtype[Any]
    is_dense: bool

    @classmethod
    def of(cls, parts: list[RowSource], stored: int) -> Stacked:
        firsts = [part.read(0, 1) for part in parts]
        starts = [0, *accumulate(part.shape[0] for part in parts)]
        dtype = np.result_type(*{rows.dtype for rows in firsts})
        return cls(parts, starts, stored, dtype, all(isinstance(rows, np.ndarray) for rows in firsts))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.starts[-1], self.parts[0].shape[1]

    @property
    def on_disk(self) -> bool:
        return all(part.on_disk for part in self.parts)

    def read(self, start: int, stop: int) -> Rows:
        pieces = []
        for at in range(bisect_right(self.starts, start) - 1, bisect_right(self.starts, stop - 1)):
            top, bottom = self.starts[at : at + 2]
            rows = self.parts[at].read(max(start, top) - top, min(stop, bottom) - top)
            pieces.append((dense if self.is_dense else as_sparse)(rows).astype(self.dtype, copy=False))
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate(pieces) if self.is_dense else sparse.vstack(pieces, "csr")
