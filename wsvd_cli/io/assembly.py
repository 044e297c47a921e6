"""Entries that arrive in any order, put together as rows of cells in bounded memory.

Entries wait in memory while they fit. Beyond that it is an external sort: each batch is sorted by cell and
saved as a run, and then one range of cells at a time is gathered from all the runs into a scratch file.
Entries that arrive cell by cell, as Cell Ranger writes them, need neither step: their runs are the matrix.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array, MemorySource, RowSource
from wsvd_cli.io.checks import canonical
from wsvd_cli.io.dataset import Orientation
from wsvd_cli.io.elements.encoding import write_csr
from wsvd_cli.io.elements.rows import stored_sparse
from wsvd_cli.io.elements.store import Store, open_for_writing
from wsvd_cli.io.failures import reading, writing
from wsvd_cli.io.workspace import Workspace

RUN_ENTRIES = 2**22
_BYTES_IN_FLIGHT = 32  # for each entry of a run that a thread is sorting


class Entries(NamedTuple):
    """Values and their places, which are known to be in range. Values in the same place add up."""

    cells: Array
    genes: Array
    values: Array

    @classmethod
    def placed(cls, rows: Array, columns: Array, values: Array, cells_in: Orientation) -> Entries:
        """Entries given by their places in a file."""
        return cls(rows, columns, values) if cells_in == "rows" else cls(columns, rows, values)


@dataclass(frozen=True)
class _Run:
    """A file with a CSR matrix of the cells from `first` to `last`: its offsets, genes, then values."""

    path: Path
    first: int
    last: int
    length: int
    dtype: np.dtype

    @classmethod
    def save(cls, path: Path, first: int, rows: sparse.csr_array) -> _Run:
        with path.open("wb") as file:  # numpy's own writers can miss a full disk
            file.writelines(
                [*(np.asarray(part, np.int32) for part in (rows.indptr, rows.indices)), rows.data]
            )
        return cls(path, first, first + rows.shape[0] - 1, rows.nnz, rows.dtype)

    def rows(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """The number of entries of each cell in that range, which may overhang; their genes; their values."""
        low, high = max(start, self.first), min(stop, self.last + 1)
        offsets = np.fromfile(self.path, np.int32, high - low + 1, offset=4 * (low - self.first))
        skipped, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        genes_at = 4 * (self.last - self.first + 2)
        values_at = genes_at + 4 * self.length
        return (
            np.pad(np.diff(offsets), (low - start, stop - high)),
            np.fromfile(self.path, np.int32, count, offset=genes_at + 4 * skipped),
            np.fromfile(self.path, self.dtype, count, offset=values_at + self.dtype.itemsize * skipped),
        )


@dataclass(frozen=True)
class _RunRows:
    """A matrix that is read from runs which follow one another and share no cell."""

    name: str
    runs: tuple[_Run, ...]
    shape: tuple[int, int]
    stored: int
    dtype: np.dtype

    on_disk = True

    def read(self, start: int, stop: int) -> sparse.csr_array:
        nothing = np.zeros(stop - start, np.int32), np.zeros(0, np.int32), np.zeros(0, self.dtype)
        with reading(self.name):
            lengths, genes, values = zip(nothing, *_parts(self.runs, start, stop), strict=True)
            return _csr(np.concatenate(values), np.concatenate(genes), np.sum(lengths, 0), self.shape[1])


class Assembler:
    """Takes entries, and gives a matrix: in memory if it fits there, or else in a scratch file."""

    def __init__(self, name: str, workspace: Workspace) -> None:
        self._name, self._workspace = name, workspace
        self._waiting: list[Entries] = []
        self._waiting_entries = 0
        self._runs: list[_Run] = []
        self._folder: Path | None = None
        self._cell_entries = np.zeros(0, np.int64)  # in the runs
        self._dtype = np.dtype(bool)

    def add(self, entries: Entries) -> None:
        self._waiting.append(entries)
        self._waiting_entries += len(entries.values)
        self._dtype = np.result_type(self._dtype, entries.values.dtype)
        if self._waiting_entries >= RUN_ENTRIES and not self._fits():
            self._save_runs(at_least=RUN_ENTRIES)

    def add_run(self, rows: sparse.csr_array, first: int = 0) -> None:
        """Entries that are sorted already, from the cell `first` on. They go straight to disk."""
        with self._writing():
            self._runs.append(_Run.save(self._scratch() / str(len(self._runs)), first, rows))
        stop = first + rows.shape[0]
        self._dtype = np.result_type(self._dtype, rows.dtype)
        if stop > len(self._cell_entries):
            self._cell_entries = np.pad(self._cell_entries, (0, stop - len(self._cell_entries)))
        self._cell_entries[first:stop] += np.diff(rows.indptr)

    def finish(self, shape: tuple[int, int]) -> RowSource:
        workspace = self._workspace
        if self._fits():
            return MemorySource(_compress(_joined(self._waiting), 0, shape, workspace.threads))
        self._save_runs(at_least=1)
        folder, stored = self._scratch(), int(self._cell_entries.sum())
        name = f"the scratch copy of {self._name} in {folder}"
        in_order = all(run.last < following.first for run, following in pairwise(self._runs))
        if in_order and stored * (4 + self._dtype.itemsize) > workspace.memory:
            return _RunRows(name, tuple(self._runs), shape, stored, self._dtype)
        # A row costs an offset in every run that reaches it, however few entries it has.
        reach = sum(run.last + 1 - run.first for run in self._runs) // shape[0]
        spans = even_spans(np.cumsum(self._cell_entries + reach), shape[0])
        blocks = threaded(lambda span: self._merged(*span, shape[1]), spans, sorting_threads(workspace))
        with self._writing(), open_for_writing(folder / "matrix.h5") as file:
            write_csr(file, "X", blocks, shape[1], self._dtype, stored)
        for run in self._runs:
            run.path.unlink()
        store = Store(folder / "matrix.h5", name)
        workspace.cleanup.callback(store.close)
        return stored_sparse(store, "X", shape).within(workspace.memory, workspace.threads)

    def _fits(self) -> bool:
        """Whether there is room for the entries and, beside them, the matrix made of them."""
        needed = self._waiting_entries * (12 + 2 * self._dtype.itemsize)
        return not self._runs and needed < self._workspace.memory

    def _writing(self) -> AbstractContextManager[None]:
        return writing(f"a scratch copy of {self._name} in {self._workspace.scratch}")

    def _scratch(self) -> Path:
        self._folder = self._folder or self._workspace.new_folder()
        return self._folder

    def _save_runs(self, at_least: int) -> None:
        while self._waiting_entries >= at_least:
            batch, size = [], 0
            while self._waiting and size < RUN_ENTRIES:
                batch.append(self._waiting.pop(0))
                size += len(batch[-1].values)
            entries = _joined(batch)
            if size >= RUN_ENTRIES and _is_sorted(entries.cells):  # its last cell may go on in the next run
                size = int(np.searchsorted(entries.cells, entries.cells[-1])) or size
                self._waiting.insert(0, Entries(*(part[size:].copy() for part in entries)))
                entries = Entries(*(part[:size] for part in entries))
            self._waiting_entries -= size
            first, last = int(entries.cells.min()), int(entries.cells.max())
            shape = last + 1 - first, int(entries.genes.max()) + 1
            self.add_run(_compress(entries, first, shape, self._workspace.threads), first)

    def _merged(self, start: int, stop: int, width: int) -> sparse.csr_array:
        """The runs' rows for these cells, stacked, then dealt out so that each cell's lie together."""
        parts = _parts(self._runs, start, stop)
        if not parts:
            return sparse.csr_array((stop - start, width), dtype=self._dtype)
        n_runs = len(parts)
        lengths, genes, values = map(np.concatenate, zip(*parts, strict=True))
        del parts
        stacked = _csr(values.astype(self._dtype, copy=False), genes, lengths, width)
        dealt = stacked[np.arange(len(lengths)).reshape(n_runs, -1).T.ravel()]
        return canonical(
            sparse.csr_array(
                (dealt.data, dealt.indices, dealt.indptr[::n_runs].copy()), (stop - start, width)
            )
        )


def sorting_threads(workspace: Workspace) -> int:
    """As many as have room for a run each. Two runs fit in what a fit needs anyway."""
    return min(workspace.threads, max(2, workspace.memory // (_BYTES_IN_FLIGHT * RUN_ENTRIES)))


def even_spans(ends: Array, n_rows: int) -> Iterator[tuple[int, int]]:
    """Cut rows into spans of about one run's entries, given the running total at the end of each row."""
    cuts = np.searchsorted(ends, np.arange(RUN_ENTRIES, ends.max(initial=0), RUN_ENTRIES), side="right")
    return pairwise(sorted({0, *cuts.tolist(), n_rows}))


def compact(values: Array) -> Array:
    """Whole numbers as float32 where that loses nothing; any other values as they are."""
    with np.errstate(over="ignore"):
        short = values.astype(np.float32)
    return short if (np.rint(short) == values).all() else values


def _joined(batch: list[Entries]) -> Entries:
    """One set of entries from many. Empties `batch`, so that each part is freed as soon as it is copied."""
    nothing = Entries(np.zeros(0, np.int32), np.zeros(0, np.int32), np.zeros(0, bool))
    columns = [list(column) for column in zip(nothing, *batch, strict=True)]
    batch.clear()
    return Entries(*(np.concatenate(columns.pop(0)) for _ in Entries._fields))


def _parts(runs: Sequence[_Run], start: int, stop: int) -> list[tuple[Array, Array, Array]]:
    return [run.rows(start, stop) for run in runs if start <= run.last and run.first < stop]


def _csr(values: Array, genes: Array, lengths: Array, width: int) -> sparse.csr_array:
    offsets = np.cumulative_sum(
        lengths, dtype=sparse.get_index_dtype(maxval=len(genes)), include_initial=True
    )
    return sparse.csr_array((values, genes, offsets), (len(lengths), width))


def _is_sorted(cells: Array) -> bool:
    return bool((cells[1:] >= cells[:-1]).all())


def _compress(entries: Entries, first: int, shape: tuple[int, int], threads: int) -> sparse.csr_array:
    cells, genes, values = entries
    if _is_sorted(cells):
        starts = np.searchsorted(cells, np.arange(first, first + shape[0] + 1, dtype=cells.dtype))
        return canonical(_csr(values, genes, np.diff(starts), shape[1]), threads)
    cells -= first
    listed = sparse.coo_array((values, (cells, genes)), shape=shape)
    listed.has_canonical_format = True  # spares scipy's own sort, on one thread
    rows = listed.tocsr()
    return canonical(sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=shape), threads)
