"""Writing AnnData's plain encodings, which every anndata since 0.8 and the R packages can read."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array, RowSource, block_spans
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.elements.layout import VERSIONS, as_text

_SPARSE_CHUNK = 2**18
_PIECE = 2**25  # bytes
_STRING_PIECE = 2**15  # bytes of pointers


def write_element(parent: h5py.Group, name: str, value: Any) -> None:
    """Write a dict, Categories, CSR matrix, array, number or string, in place of whatever has that name."""
    if name in parent:
        del parent[name]
    if isinstance(value, Mapping) and any("/" in str(key) for key in value):  # HDF5 would nest it
        from anndata.io import write_elem

        write_elem(parent, name, dict(value), compat="0.14")
    elif isinstance(value, Mapping):
        group = mark(parent.create_group(name), "dict")
        for key, item in value.items():
            if item is not None:  # older readers fail on a null
                write_element(group, str(key), item)
    elif sparse.issparse(value):
        write_csr(parent, name, [value], value.shape[1], value.dtype, value.nnz)
    elif isinstance(value, Categories):
        group = mark(parent.create_group(name), "categorical")
        group.attrs["ordered"] = False
        write_element(group, "codes", value.codes)
        write_element(group, "categories", value.levels)
    elif (array := np.asarray(value)).dtype.kind in "biuf":
        mark(parent.create_dataset(name, data=array), "array" if array.ndim else "numeric-scalar")
    else:
        node = parent.create_dataset(name, array.shape, h5py.string_dtype())
        fill(node, as_text(array.ravel()).reshape(array.shape).__getitem__)
        mark(node, "string-array" if array.ndim else "string")


def fill(target: h5py.Dataset, values_at: Callable[[Any], Any]) -> None:
    """Write an array a few rows at a time, taking each piece from `values_at(index)`.

    Strings pass through HDF5's cache, and a full disk crashes it if that overflows during a write. So their
    pieces are small, and flushed.
    """
    has_strings = target.dtype.hasobject
    row_bytes = max(1, target.dtype.itemsize * math.prod(target.shape[1:]))
    step = max(1, (_STRING_PIECE if has_strings else _PIECE) // row_bytes)
    for piece in [slice(at, at + step) for at in range(0, len(target), step)] if target.shape else [...]:
        target[piece] = values_at(piece)
        if has_strings:
            target.file.flush()


def write_frame(parent: h5py.Group, name: str, index: Array, columns: Mapping[str, Any]) -> None:
    """Write a new data frame. A slash in a column's name, which HDF5 takes for a path, becomes "_"."""
    columns = {key.replace("/", "_"): values for key, values in columns.items()}
    frame = mark(parent.create_group(name), "dataframe")
    frame.attrs["_index"] = "_index"
    for key, values in {"_index": index, **columns}.items():
        write_element(frame, key, values)
    set_column_order(frame, list(columns))


def set_column_order(frame: h5py.Group, names: list[str]) -> None:
    frame.attrs["column-order"] = np.array(names, dtype=h5py.string_dtype())


def write_rows(parent: h5py.Group, name: str, source: RowSource, threads: int = 1) -> None:
    """Write a matrix a few rows at a time, dense or sparse as it comes. More threads read ahead."""
    first = source.read(0, 1)
    if isinstance(first, np.ndarray):
        node = mark(parent.create_dataset(name, source.shape, first.dtype), "array")
        fill(node, lambda rows: source.read(*rows.indices(source.shape[0])[:2]))
    else:
        blocks = threaded(lambda span: source.read(*span), block_spans(source), threads)
        write_csr(parent, name, blocks, source.shape[1], first.dtype, source.stored)


def write_csr(
    parent: h5py.Group, name: str, blocks: Iterable[Any], width: int, dtype: Any, most: int
) -> None:
    """Write runs of rows, with at most `most` entries in all, as one matrix."""
    group = mark(parent.create_group(name), "csr_matrix")
    layout = {"shape": (most,), "maxshape": (None,), "chunks": (min(max(most, 1), _SPARSE_CHUNK),)}
    values = group.create_dataset("data", dtype=dtype, **layout)
    indices = group.create_dataset("indices", dtype=np.int32, **layout)
    offsets, filled = [np.zeros(1, np.int64)], 0
    for block in blocks:
        span = slice(filled, filled + len(block.data))
        values[span], indices[span] = block.data, block.indices
        offsets.append(block.indptr[1:].astype(np.int64) + filled)
        filled = span.stop
    values.resize((filled,))
    indices.resize((filled,))
    group["indptr"] = np.concatenate(offsets).astype(sparse.get_index_dtype(maxval=filled))
    group.attrs["shape"] = len(group["indptr"]) - 1, width


def require_dict(parent: h5py.Group, name: str) -> h5py.Group:
    """The group of that name, made if it is absent."""
    return parent[name] if name in parent else mark(parent.create_group(name), "dict")


def mark(node: Any, kind: str) -> Any:
    """Label a node with its encoding."""
    node.attrs["encoding-type"] = kind
    node.attrs["encoding-version"] = VERSIONS[kind][0]
    return node
