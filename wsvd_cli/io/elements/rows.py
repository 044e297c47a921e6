"""Row sources over a dense or a compressed matrix in a store."""

from dataclasses import dataclass
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, MemorySource, Rows, RowSource
from wsvd_cli.events import log
from wsvd_cli.io.checks import canonical, checked_csr, checked_offsets, damaged, value_type
from wsvd_cli.io.elements.inflating import read_span
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.failures import reading


@dataclass(frozen=True)
class StoredRows:
    """A dense matrix in a store."""

    store: Store
    key: str
    shape: tuple[int, ...]
    stored: int
    dtype: np.dtype

    on_disk = True

    @property
    def name(self) -> str:
        return f"{self.store.name} ({self.key})"

    @property
    def nbytes(self) -> int:
        """The size in memory."""
        return self.stored * self.dtype.itemsize

    def read(self, start: int, stop: int, threads: int = 1) -> Rows:
        with reading(self.name):
            return np.ascontiguousarray(self.store.root[self.key][start:stop], self.dtype)

    def within(self, memory: int, threads: int) -> RowSource:
        """The matrix in memory if it fits in that many bytes, or else this handle."""
        return MemorySource(self.read(0, self.shape[0], threads)) if self.nbytes <= memory else self


class StoredSparseRows(StoredRows):
    """A group of `data`, `indices` and `indptr` in a store. Each read is checked."""

    @property
    def nbytes(self) -> int:
        index_bytes = 4 if self.stored < 2**31 else 8
        return super().nbytes + index_bytes * (self.stored + self.shape[0] + 1)

    def read(self, start: int, stop: int, threads: int = 1) -> sparse.csr_array:
        with reading(self.name):
            group = self.store.root[self.key]
            offsets = checked_offsets(self.name, group["indptr"][start : stop + 1], stop - start, self.stored)
            span = int(offsets[0]), int(offsets[-1])
            values, indices = (read_span(group[part], *span, threads) for part in ("data", "indices"))
            return canonical(
                checked_csr(self.name, values, indices, offsets - span[0], self.shape[1]), threads
            )


def stored_sparse(store: Store, key: str, shape: tuple[int, ...]) -> StoredSparseRows:
    """A handle on a compressed matrix, once the lengths of its parts are seen to agree."""
    name, group = f"{store.name} ({key})", store.root[key]
    values, indices, offsets = group["data"], group["indices"], group["indptr"]
    if offsets.shape != (shape[0] + 1,):
        raise damaged(name, f"it has {offsets.size:,} offsets where its shape needs {shape[0] + 1:,}")
    stored = int(checked_offsets(name, offsets[...], shape[0], values.size)[-1])
    if offsets[0] != 0 or not values.shape == indices.shape == (stored,):
        raise damaged(
            name,
            f"its offsets run from {offsets[0]:,} to {stored:,}, over {values.size:,} values "
            f"and {indices.size:,} indices",
        )
    if stored and not isinstance(values, h5py.Dataset):
        _check_chunks(name, values, indices, offsets[...])
    return StoredSparseRows(store, key, shape, stored, value_type(name, values.dtype))


def _check_chunks(name: str, values: Any, indices: Any, offsets: Array) -> None:
    """zarr writes no file for a chunk of zeros, so it reads a file that was lost as zeros too."""
    if indices.nchunks_initialized < indices.nchunks:
        step = (indices.shards or indices.chunks)[0]
        for start in range(0, indices.size, step):
            chunk = indices[start : start + step]
            if not chunk.any() and not np.isin(np.arange(start + 1, start + len(chunk)), offsets).all():
                raise damaged(name, f"some of the files of {indices.path} are missing")  # no row repeats 0
    if (absent := values.nchunks - values.nchunks_initialized) > 0:  # a last shard counts as full
        if absent == values.nchunks:
            raise damaged(name, f"the files of {values.path} are missing, or it holds only zeros")
        log.warning(
            f"{name} has no file for {absent:,} of its {values.nchunks:,} chunks, which are read as zeros. "
            "zarr stores zeros so; but if the store was copied in part, copy it again."
        )
