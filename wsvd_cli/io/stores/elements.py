"""AnnData's on-disk encodings, read from h5py or zarr and written through h5py, without importing anndata.

Only the plain encodings are written: those that every anndata since 0.8, and the R packages, can read.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Categories

_VERSIONS = dict.fromkeys(("anndata", "dict", "csr_matrix"), "0.1.0")
_SPARSE_CHUNK = 2**18
_PIECE = 2**25  # bytes
_STRING_PIECE = 2**15  # bytes of pointers


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def attribute(node: Any, name: str) -> list[str]:
    """A text attribute as a list, since writers disagree on scalars and on bytes."""
    return as_text(np.atleast_1d(node.attrs.get(name, []))).tolist()


def encoding(node: Any) -> str:
    return "".join(attribute(node, "encoding-type"))


def as_text(values: Array) -> Array:
    """Any one-dimensional array as an array of str objects."""
    items = [
        item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in values.tolist()
    ]
    return np.array(items, dtype=object)


def index_name(frame: Any) -> str:
    return "".join(attribute(frame, "_index")) or "_index"


def read_index(frame: Any) -> Array:
    """The row names of a data frame."""
    node = frame[index_name(frame)]
    if not is_group(node) and "categories" not in node.attrs:
        return as_text(node[...])
    index = read_column(frame, index_name(frame))
    return index.text() if isinstance(index, Categories) else as_text(index)


def read_column(frame: Any, name: str) -> Array | Categories:
    """A column of a data frame: numbers and booleans as an array, all else as categories."""
    node = frame[name]
    if encoding(node) == "categorical":
        return _categories(node["codes"][...], read_element(node["categories"]))
    if "categories" in node.attrs:  # anndata 0.7: a reference in HDF5, a path in zarr
        return _categories(node[...], frame[node.attrs["categories"]][...])
    values, missing = (node["values"][...], node["mask"][...]) if is_group(node) else (node[...], np.False_)
    if values.dtype.kind in "biuf":
        return np.where(missing, np.nan, values) if missing.any() else values
    if not missing.any():
        return Categories.of(as_text(values))
    present = Categories.of(as_text(values[missing == 0]))
    codes = np.full(len(values), -1, np.int32)
    codes[missing == 0] = present.codes
    return Categories(codes, present.levels)


def read_element(node: Any) -> Any:
    """An array, number or string, or a group as a dict of such."""
    if encoding(node) == "null":
        return None
    if encoding(node).startswith("nullable-"):
        return read_element(node["values"])
    if encoding(node) == "dataframe":
        return {name: read_column(node, name) for name in attribute(node, "column-order")}
    if is_group(node):
        return {name: read_element(node[name]) for name in node}
    values = np.asarray(node[...])
    if values.dtype.kind in "OSUT":
        values = as_text(values.ravel()).reshape(values.shape)
    return values if values.ndim else values.item()


def write_element(parent: h5py.Group, name: str, value: Any) -> None:
    """Write a dict, Categories, CSR matrix, array, number or string, in place of whatever has that name."""
    if name in parent:
        del parent[name]
    if isinstance(value, Mapping):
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
    """Write a new data frame."""
    frame = mark(parent.create_group(name), "dataframe")
    frame.attrs["_index"] = "_index"
    for key, values in {"_index": index, **columns}.items():
        write_element(frame, key, values)
    set_column_order(frame, list(columns))


def set_column_order(frame: h5py.Group, names: list[str]) -> None:
    frame.attrs["column-order"] = np.array(names, dtype=h5py.string_dtype())


def write_csr(
    parent: h5py.Group, name: str, blocks: Iterable[sparse.csr_array], width: int, dtype: Any, most: int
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
    node.attrs["encoding-version"] = _VERSIONS.get(kind, "0.2.0")
    return node


def _categories(codes: Array, levels: Array) -> Categories:
    if codes.size and not -1 <= codes.min() <= codes.max() < len(levels):
        raise ValueError(f"a categorical column has codes outside its {len(levels)} categories")
    return Categories(codes, as_text(levels))
