"""Reading AnnData's encodings from h5py or zarr, without importing anndata."""

from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.elements.layout import (
    VERSIONS,
    as_text,
    child_keys,
    encoding,
    index_key,
    is_group,
    known_encoding,
)

OLD_CATEGORIES = "__categories"
"""Where anndata 0.7 and SeuratDisk keep the levels of a data frame's categoricals."""


def frame_length(frame: Any) -> int:
    index = frame[index_key(frame)]
    known_encoding(index)
    if is_group(index):
        index = index["codes" if "codes" in index else "values"]
    return index.shape[0]


def read_index(frame: Any) -> Array:
    """The row names of a data frame."""
    key = index_key(frame)
    if not is_group(frame[key]) and not _has_old_categories(frame, key):
        return as_text(frame[key][...])
    index = read_column(frame, key)
    return index.text() if isinstance(index, Categories) else as_text(index)


def read_column(frame: Any, key: str) -> Array | Categories:
    """A column of a data frame: numbers and booleans as an array, all else as categories."""
    node = frame[key]
    if known_encoding(node) == "categorical":
        return _categories(node["codes"][...], read_element(node["categories"]))
    if _has_old_categories(frame, key):  # R's NA is the lowest integer
        return _categories(np.maximum(node[...].astype(np.int32), -1), frame[OLD_CATEGORIES][key][...])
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
    kind = known_encoding(node) if encoding(node) in VERSIONS else ""  # other tools' entries are left be
    if kind == "null":
        return None
    if kind.startswith("nullable-"):
        return read_element(node["values"])
    if kind == "dataframe":
        return {name: read_column(node, key) for name, key in child_keys(node).items()}
    if is_group(node):
        keys = child_keys(node) if kind else {name: name for name in node}
        return {name: read_element(node[key]) for name, key in keys.items()}
    values = np.asarray(node[...])
    if values.dtype.kind in "OSUT":
        values = as_text(values.ravel()).reshape(values.shape)
    return values if values.ndim else values.item()


def _has_old_categories(frame: Any, key: str) -> bool:
    return OLD_CATEGORIES in frame and key in frame[OLD_CATEGORIES]


def _categories(codes: Array, levels: Array) -> Categories:
    if codes.size and not -1 <= codes.min() <= codes.max() < len(levels):
        raise ValueError(f"a categorical column has codes outside its {len(levels)} categories")
    return Categories(codes, as_text(levels))
