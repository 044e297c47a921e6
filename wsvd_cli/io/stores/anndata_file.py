"""AnnData on disk, as h5ad or zarr, read element by element."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.io.checks import check_shape, damaged
from wsvd_cli.io.dataset import Axis, Categories, Dataset, Slot
from wsvd_cli.io.failures import reading, writing
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.sources import raw_columns, select_columns
from wsvd_cli.io.stores import elements
from wsvd_cli.io.stores.copying import copy_store
from wsvd_cli.io.stores.matrices import stored_matrix
from wsvd_cli.io.stores.store import Store
from wsvd_cli.io.workspace import Workspace


class StoredDataset(Dataset):
    """A store in the layout of anndata 0.7 or later. Nothing is read until it is asked for."""

    def __init__(self, store: Store, workspace: Workspace) -> None:
        self.name = store.name
        self._store, self._workspace, self._root = store, workspace, store.root
        self._labels: dict[Axis, Array] = {}
        self._matrices: dict[str | None, RowSource] = {}
        self.shape = _length(self._root["obs"]), _length(self._root["var"])
        check_shape(self.name, self.shape)

    def labels(self, axis: Axis) -> Array:
        if axis not in self._labels:
            with reading(self.name):
                self._labels[axis] = elements.read_index(self._root[axis])
        return self._labels[axis]

    def keys(self, group: str) -> list[str]:
        with reading(self.name):
            if group in ("obs", "var"):
                return elements.attribute(self._root[group], "column-order")
            names = sorted(self._root[group]) if group in self._root else []
            return [*names, "raw"] if group == "layers" and self._has_raw() else names

    def column(self, axis: Axis, name: str) -> Array | Categories:
        with reading(self.name):
            column = elements.read_column(self._root[axis], name)
        self._check_length(axis, name, column.codes if isinstance(column, Categories) else column)
        return column

    def get(self, slot: Slot) -> Any:
        group, key = slot
        with reading(self.name):
            value = elements.read_element(self._root[group][key])
        if group != "uns" and isinstance(value, np.ndarray):
            self._check_length(group, key, value)
        return value

    def matrix(self, layer: str | None = None) -> RowSource:
        if layer not in self._matrices:
            with reading(self.name):
                self._require_matrix(layer, self._holds("X"))
                self._matrices[layer] = self._read_matrix(layer)
        return self._matrices[layer]

    def save(self, path: Path) -> None:
        copy_store(self._store, path)

    def _holds(self, key: str) -> bool:
        return key in self._root and elements.encoding(self._root[key]) != "null"

    def _has_raw(self) -> bool:
        """Whether "raw" means `.raw`. A real layer of that name comes first."""
        return self._holds("raw") and self._holds("raw/X") and not self._holds("layers/raw")

    def _read_matrix(self, layer: str | None) -> RowSource:
        if layer == "raw" and self._has_raw():
            genes = elements.read_index(self._root["raw/var"])
            columns = raw_columns(self.name, genes, self.labels("var"))
            raw = stored_matrix(self._store, "raw/X", (self.shape[0], len(genes)), self._workspace)
            return select_columns(raw, columns)
        key = "X" if layer is None else f"layers/{layer}"
        return stored_matrix(self._store, key, self.shape, self._workspace)

    def _check_length(self, group: str, key: str, values: Array) -> None:
        expected = self.shape[group.startswith("var")]
        if values.shape[:1] != (expected,):
            raise damaged(self.name, f"{group}[{key!r}] has the shape {values.shape}, not {expected:,} rows")


def open_anndata(store: Store, workspace: Workspace) -> StoredDataset:
    """Open an AnnData store. One from before anndata 0.7 is first brought up to date in a scratch copy."""
    if "obs" not in store.root or "var" not in store.root:
        raise DataError(f"{store.name} is neither AnnData nor a Cell Ranger matrix. Convert it to h5ad.")
    if elements.is_group(store.root["obs"]):
        return StoredDataset(store, workspace)
    import anndata

    with warnings.catch_warnings(action="ignore"):  # all about the file's age
        if store.path.is_dir():
            adata = anndata.read_zarr(store.path)
        else:
            with store.path.open("rb") as file:  # given the name, anndata would want a lock
                adata = anndata.read_h5ad(file)
    path = workspace.new_folder() / "updated.h5ad"
    with writing(f"a scratch copy of {store.name} in {workspace.scratch}"):
        MemoryDataset(adata).save(path)
    updated = Store(path, store.name)
    workspace.cleanup.callback(updated.close)
    return StoredDataset(updated, workspace)


def _length(frame: Any) -> int:
    index = frame[elements.index_name(frame)]
    if elements.is_group(index):
        index = index["codes" if "codes" in index else "values"]
    return index.shape[0]
