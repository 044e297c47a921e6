"""Row sources over arrays in a store, and over some of another source's columns."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, MemorySource, Rows, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.io.checks import canonical, checked_csr, checked_offsets, damaged, value_type
from wsvd_cli.io.failures import quoted, reading
from wsvd_cli.io.stores.inflating import read_span
from wsvd_cli.io.stores.store import Store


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
    for part in (values, indices) if store.path.is_dir() and stored > shape[0] else ():
        if part.nchunks_initialized < part.nchunks:  # zarr would read them as zeros
            raise damaged(name, f"some of the files of {part.path} are missing")
    return StoredSparseRows(store, key, shape, stored, value_type(name, values.dtype))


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


def raw_columns(name: str, raw_genes: Array, genes: Array) -> Array:
    """Where each of `genes` lies in `.raw`, which often holds more. Repeated names pair off in order."""
    if np.array_equal(raw_genes, genes):
        return np.arange(len(genes))
    place = {gene: column for column, gene in enumerate(_with_repeat_number(raw_genes))}
    columns = np.array([place.get(gene, -1) for gene in _with_repeat_number(genes)])
    if (absent := genes[columns < 0]).size:
        raise DataError(
            f".raw in {name} lacks {len(absent):,} of the {len(genes):,} genes, such as {quoted(absent[0])}. "
            "Save adata.raw.to_adata() as a file of its own and use that."
        )
    return columns


def _with_repeat_number(labels: Array) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        numbered.append((label, seen[label]))
        seen[label] += 1
    return numbered
