"""Any matrix that an AnnData may hold, as rows of cells. One that is not in memory stays where it is."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import MemorySource, Rows, RowSource
from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.checks import canonical, checked_csr, checked_offsets, value_type
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.matrices import stored_matrix
from wsvd_cli.io.workspace import Workspace


def array_rows(name: str, values: Any, workspace: Workspace) -> RowSource:
    """numpy's, scipy's, Dask's, h5py's or zarr's arrays, and anndata's `sparse_dataset`."""
    node, layout = getattr(values, "group", values), getattr(values, "format", None)
    if located := _located(node):
        kept = workspace if layout == "csc" else replace(workspace, memory=0)  # CSC has to be turned round
        return stored_matrix(*located, values.shape, kept)
    if hasattr(values, "numblocks"):
        return _dask_rows(name, values, workspace)
    if layout == "csc" and node is not values:
        values = values.to_memory()
    elif hasattr(node, "store"):  # zarr, in memory or on a server
        return _SlicedRows(name, values, values.size if node is values else node["data"].size)
    return MemorySource(_checked(name, values))


@dataclass(frozen=True)
class _SlicedRows:
    """A matrix of another library, which makes rows when it is sliced."""

    name: str
    values: Any
    stored: int

    on_disk = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def read(self, start: int, stop: int) -> Rows:
        rows = self.values[start:stop]
        return _checked(self.name, rows.compute() if hasattr(rows, "compute") else rows)


def _located(node: Any) -> tuple[Store, str] | None:
    """The file or folder that holds `node`, and its key there."""
    if isinstance(node, h5py.HLObject):
        return Store(Path(node.file.filename), node.file.filename, node.file), node.name.lstrip("/")
    folder = getattr(getattr(node, "store", None), "root", None)
    if isinstance(folder, Path) and node.path:
        return Store(folder, str(folder)), node.path
    return None


def _dask_rows(name: str, values: Any, workspace: Workspace) -> RowSource:
    if not sparse.issparse(values.blocks[0, 0].compute()):
        return _SlicedRows(name, values, values.size)
    blocks = ((at, _checked(name, values.blocks[at].compute())) for at in np.ndindex(values.numblocks))
    if values.numblocks[1] == 1:
        return _SlicedRows(name, values, sum(block.size for _, block in blocks))
    assembler = Assembler(name, workspace)  # every run of rows would compute every band of genes
    for (down, across), block in blocks:
        part = sparse.coo_array(block)
        top, left = sum(values.chunks[0][:down]), sum(values.chunks[1][:across])
        assembler.add(Entries(part.row + top, part.col + left, part.data))
    return assembler.finish(values.shape)


def _checked(name: str, values: Any) -> Rows:
    if sparse.issparse(values):
        return _csr(name, values)
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    values = np.asarray(values)
    return np.ascontiguousarray(values, value_type(name, values.dtype))


def _csr(name: str, matrix: Any) -> sparse.csr_array:
    if matrix.format == "csc":
        return _csr(name, sparse.csc_array(matrix).T).T.tocsr()
    matrix = matrix.tocsr()
    offsets = checked_offsets(name, matrix.indptr, matrix.shape[0], len(matrix.data))
    rows = checked_csr(name, matrix.data, matrix.indices, offsets, matrix.shape[1])
    return rows if rows.has_canonical_format else canonical(rows.copy())
