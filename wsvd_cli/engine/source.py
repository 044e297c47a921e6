"""Matrices that hand out runs of rows, and how they are cut into blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Protocol

import numpy as np
from scipy import sparse

type Array = np.ndarray[Any, Any]
type Rows = Array | sparse.csr_array

_BLOCK_ROWS = 4096
_BLOCK_ENTRIES = 2**23
RUN_ENTRIES = 2**20


class RowSource(Protocol):
    """A cells × genes matrix, in memory or on disk. Safe to read from several threads."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def stored(self) -> int:
        """The number of entries held: the non-zeros of a sparse matrix, all of a dense one."""

    @property
    def on_disk(self) -> bool:
        """Whether this is a small, picklable handle that another process can read through."""

    def read(self, start: int, stop: int) -> Rows:
        """Rows `start` to `stop`, in their stored dtype. Callers must not change them.

        Sparse rows have indices that are in range and not repeated, though perhaps not sorted.
        """


@dataclass(frozen=True)
class MemorySource:
    """A dense array or CSR matrix in memory. One-dimensional arrays serve as per-cell inputs."""

    matrix: Rows

    on_disk = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix.shape

    @property
    def stored(self) -> int:
        return self.matrix.size

    def read(self, start: int, stop: int) -> Rows:
        matrix = self.matrix
        if isinstance(matrix, np.ndarray):
            return matrix[start:stop]
        # Set on an empty matrix, because slicing and the constructor both copy the entries.
        rows = sparse.csr_array((stop - start, matrix.shape[1]), dtype=matrix.dtype)
        first, last = matrix.indptr[start], matrix.indptr[stop]
        rows.data, rows.indices = matrix.data[first:last], matrix.indices[first:last]
        rows.indptr = (matrix.indptr[start : stop + 1] - first).astype(rows.indices.dtype)
        return rows


@dataclass(frozen=True)
class RowSubset:
    """Some rows of another source, in their order. `stored` may be an estimate."""

    source: RowSource
    rows: Array
    stored: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.source.shape[1:])

    @property
    def on_disk(self) -> bool:
        return self.source.on_disk

    def read(self, start: int, stop: int) -> Rows:
        rows = self.rows[start:stop]
        reach = max(1, _BLOCK_ENTRIES * self.source.shape[0] // max(2 * self.source.stored, 1))
        reach = self.source.shape[0] if isinstance(self.source, MemorySource) else reach  # it reads for free
        runs = np.split(rows, np.flatnonzero(np.diff((rows - rows[0]) // reach)) + 1)
        parts = [self.source.read(int(run[0]), int(run[-1]) + 1)[run - run[0]] for run in runs]
        if len(parts) == 1:
            return parts[0]
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else sparse.vstack(parts, "csr")


def dense(rows: Rows) -> Array:
    """The rows as an array, which is `rows` itself if it is one."""
    return rows if isinstance(rows, np.ndarray) else rows.toarray()


def as_sparse(rows: Rows) -> sparse.csr_array:
    """The rows as CSR, which is `rows` itself if it is that. scipy's own conversion is slower."""
    if not isinstance(rows, np.ndarray):
        return rows
    height, width = rows.shape
    places = np.flatnonzero(rows != 0)
    offsets = np.searchsorted(places, np.arange(height + 1) * width)
    index_type = sparse.get_index_dtype(maxval=max(width, len(places)))
    parts = rows.ravel()[places], (places % width).astype(index_type), offsets.astype(index_type)
    return sparse.csr_array(parts, shape=rows.shape)


def csr_parts(rows: Rows, dtype: Any = np.float32) -> tuple[Array, Array, Array]:
    """Row offsets (int64), columns (int32) and values: the one layout that kernels take."""
    matrix = as_sparse(rows)
    return (
        np.require(matrix.indptr, np.int64, ["C", "W"]),
        np.require(matrix.indices, np.int32, ["C", "W"]),
        np.require(matrix.data, dtype, ["C", "W"]),
    )


def first_large_decimal(values: Array) -> int | None:
    """The place of a measurement that float32 makes, or has made, a whole number.

    From 2²³ up every float32 is whole. Counts may be that large, but not all of them.
    """
    if values.dtype == np.float32:
        if any(np.any((part > 0) & (part < 2**23)) for part in (values[:256], values)):
            return None
        found = np.flatnonzero((values > 0) & (values < np.inf))
    else:
        found = np.flatnonzero(values >= 2**16)
        found = found[values[found] != np.floor(values[found])]
    return int(found[0]) if len(found) else None


def block_spans(source: RowSource) -> list[tuple[int, int]]:
    """Cut the rows into equal blocks.

    The cut depends on the matrix alone, never on threads, memory or workers, so neither do the sums.
    A power of two, or a multiple of eight, shares evenly among the usual numbers of cores.
    """
    n_rows = source.shape[0]
    count = 1
    while count < 16 and n_rows > 1024 * count:
        count *= 2
    needed = max(-(-n_rows // _BLOCK_ROWS), -(-source.stored // _BLOCK_ENTRIES))
    if needed > count:
        count = -(-needed // 8) * 8
    count = max(1, min(count, n_rows))
    return list(pairwise(n_rows * block // count for block in range(count + 1)))


def row_runs(sources: Sequence[RowSource], width: int) -> list[slice]:
    """Cut the rows finely enough for each run to be read, and to make a dense result `width` wide.

    Neither takes much over `RUN_ENTRIES`, unless one row does.
    """
    n_rows = sources[0].shape[0]
    widest = max(width, sum(source.stored for source in sources) // n_rows, RUN_ENTRIES // _BLOCK_ROWS)
    step = max(1, RUN_ENTRIES // widest)
    return [slice(top, min(top + step, n_rows)) for top in range(0, n_rows, step)]
