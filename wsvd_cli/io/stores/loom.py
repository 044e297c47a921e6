"""Loom files, of version 2 or 3: dense genes × cells matrices in HDF5, with attributes for each axis."""

import html
from dataclasses import replace
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, RowSource, as_sparse
from wsvd_cli.events import log
from wsvd_cli.io.assembly import Assembler, Entries
from wsvd_cli.io.checks import check_shape, damaged, value_type
from wsvd_cli.io.dataset import Axis, Slot
from wsvd_cli.io.elements.layout import as_text
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.workspace import Workspace

TILE_ENTRIES = 2**22

_PREFIXES = {"obs": "col", "var": "row"}
_NAMES = {  # in lower case, and in order of preference
    "obs": ("cellid", "obs_names", "cell_id", "cell_names", "cellname", "barcode", "index"),
    "var": ("gene", "var_names", "gene_names", "gene_name", "genename", "accession", "ensembl_ids", "index"),
}


def is_loom(root: Any) -> bool:
    return isinstance(root.get("matrix"), h5py.Dataset) and "row_attrs" in root


def read_loom(store: Store, workspace: Workspace) -> ParsedDataset:
    """Layers stay layers. Attributes go to obs and var, or with several columns obsm and varm."""
    root = store.root
    n_genes, n_cells = root["matrix"].shape
    check_shape(store.name, (n_cells, n_genes))
    nodes = {"": root["matrix"], **root.get("layers", {})}
    share = replace(workspace, memory=workspace.memory // len(nodes))
    layers = {name: _read_matrix(store.name, node, (n_cells, n_genes), share) for name, node in nodes.items()}
    arrays: dict[Slot, Any] = {}
    cells, genes = _read_axis(store, "obs", n_cells, arrays), _read_axis(store, "var", n_genes, arrays)
    about = {**root.attrs, **{name: node[()] for name, node in root.get("attrs", {}).items()}}
    uns = {"loom": {name: _decoded(np.asarray(value)) for name, value in about.items()}}
    return ParsedDataset(
        store.name, cells, genes, layers.pop(""), "columns", layers=layers, uns=uns, arrays=arrays
    )


def _read_matrix(name: str, node: h5py.Dataset, shape: tuple[int, int], workspace: Workspace) -> RowSource:
    """Tiles of whole chunks, so that none is inflated twice."""
    if node.shape != shape[::-1]:
        raise damaged(name, f"{node.name} has the shape {node.shape}, not {shape[::-1]}")
    dtype, assembler = value_type(name, node.dtype), Assembler(name, workspace)
    tall, wide = node.chunks or (1, shape[0])
    wide *= max(1, TILE_ENTRIES // (shape[1] * wide))
    tall *= max(1, TILE_ENTRIES // (wide * tall))
    for left in range(0, shape[0], wide):
        for top in range(0, shape[1], tall):
            tile = as_sparse(node[top : top + tall, left : left + wide].astype(dtype, copy=False)).tocoo()
            assembler.add(Entries(tile.col + left, tile.row + top, tile.data))
    return assembler.finish(shape)


def _read_axis(store: Store, axis: Axis, length: int, arrays: dict[Slot, Any]) -> Frame:
    """The names and columns. Wider attributes and graphs are added to `arrays`."""
    columns: dict[str, Any] = {}
    for name, node in store.root.get(f"{_PREFIXES[axis]}_attrs", {}).items():
        values = node[...]
        if values.shape[:1] != (length,):
            raise damaged(store.name, f"{node.name} has the shape {values.shape}, not {length:,} rows")
        if values.dtype.names:  # as SCENIC writes
            columns |= {f"{name}_{field}": _decoded(values[field]) for field in values.dtype.names}
        elif values.size == length:
            columns[name] = _decoded(values.ravel())
        else:
            arrays[f"{axis}m", name] = _decoded(values)
    for name, graph in store.root.get(f"{_PREFIXES[axis]}_graphs", {}).items():
        first, second, weights = (graph[part][...].ravel() for part in "abw")
        edges = first.astype(np.int64), second.astype(np.int64)
        arrays[f"{axis}p", name] = sparse.csr_array((weights, edges), shape=(length, length))
    by_lower = {name.lower(): name for name in columns}
    if key := next((by_lower[name] for name in _NAMES[axis] if name in by_lower), None):
        return Frame(as_text(columns.pop(key)), columns)
    noun, usual = ("cell", "CellID") if axis == "obs" else ("gene", "Gene")
    log.warning(f"{store.name} has no attribute such as {usual}, so the {noun}s are numbered from 0.")
    return replace(Frame.numbered(length), columns=columns)


def _decoded(values: Array) -> Array:
    """Version 2 holds text as ASCII of a fixed width, with XML's entities for other characters."""
    if values.dtype.kind in "biuf":
        return values
    text = as_text(values.ravel())
    if values.dtype.kind == "S":
        text = np.array([html.unescape(item) for item in text], object)
    return text.reshape(values.shape)
