"""AnnData on disk, as h5ad or zarr, read element by element."""

import warnings
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.io.checks import check_shape, damaged
from wsvd_cli.io.dataset import Axis, Categories, Dataset, Slot
from wsvd_cli.io.elements.decoding import frame_length, read_column, read_element, read_index
from wsvd_cli.io.elements.layout import child_keys, encoding, is_group, known_encoding
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.failures import reading, writing
from wsvd_cli.io.matrices import stored_matrix
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.raw import raw_matrix
from wsvd_cli.io.stores.copying import copy_early, copy_store
from wsvd_cli.io.workspace import Workspace

_GROUPS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns", "layers")


class StoredDataset(Dataset):
    """A store in the layout of anndata 0.7 or later. Nothing is read until it is asked for."""

    def __init__(self, store: Store, workspace: Workspace) -> None:
        self.name = store.name
        self._store, self._workspace, self._root = store, workspace, store.root
        self._labels: dict[Axis, Array] = {}
        self._matrices: dict[str | None, RowSource] = {}
        self._early_copy: Future[Path] | None = None
        known_encoding(self._root)
        self._keys = {group: child_keys(self._root[group]) if self._holds(group) else {} for group in _GROUPS}
        self.shape = frame_length(self._root["obs"]), frame_length(self._root["var"])
        check_shape(self.name, self.shape)

    @property
    def has_x(self) -> bool:
        return self._holds("X")

    def labels(self, axis: Axis) -> Array:
        if axis not in self._labels:
            with reading(self.name):
                self._labels[axis] = read_index(self._root[axis])
        return self._labels[axis]

    def keys(self, group: str) -> list[str]:
        names = list(self._keys[group])
        with reading(self.name):
            return [*names, "raw"] if group == "layers" and self._has_raw() else names

    def column(self, axis: Axis, name: str) -> Array | Categories:
        key = self._keys[axis][name]
        with reading(self.name):
            column = read_column(self._root[axis], key)
        self._check_length(axis, name, column.codes if isinstance(column, Categories) else column)
        return column

    def get(self, slot: Slot) -> Any:
        group, name = slot
        with reading(self.name):
            value = read_element(self._root[group][self._keys[group][name]])
        if group != "uns" and isinstance(value, np.ndarray):
            self._check_length(group, name, value)
        return value

    def matrix(self, layer: str | None = None) -> RowSource:
        if layer not in self._matrices:
            with reading(self.name):
                self._require_matrix(layer)
                self._matrices[layer] = self._read_matrix(layer)
        return self._matrices[layer]

    def start_saving(self, output: Path) -> None:
        self._early_copy = copy_early(self._store, output, self._workspace)

    def save(self, path: Path) -> None:
        early, self._early_copy = self._early_copy, None
        copy_store(self._store, path, early)

    def _holds(self, key: str) -> bool:
        return key in self._root and encoding(self._root[key]) != "null"

    def _has_raw(self) -> bool:
        """Whether "raw" means `.raw`. A real layer of that name comes first."""
        return self._holds("raw") and self._holds("raw/X") and "raw" not in self._keys["layers"]

    def _read_matrix(self, layer: str | None) -> RowSource:
        if layer == "raw" and self._has_raw():
            known_encoding(self._root["raw"])
            var = self._root["raw/var"]
            genes = read_index(var)
            raw = stored_matrix(self._store, "raw/X", (self.shape[0], len(genes)), self._workspace)
            columns = {name: partial(read_column, var, key) for name, key in child_keys(var).items()}
            return raw_matrix(self, raw, genes, columns)
        key = "X" if layer is None else f"layers/{self._keys['layers'][layer]}"
        return stored_matrix(self._store, key, self.shape, self._workspace)

    def _check_length(self, group: str, key: str, values: Array) -> None:
        expected = self.shape[group.startswith("var")]
        if values.shape[:1] != (expected,):
            raise damaged(self.name, f"{group}[{key!r}] has the shape {values.shape}, not {expected:,} rows")


def open_anndata(store: Store, workspace: Workspace) -> StoredDataset:
    """Open an AnnData store. One from before anndata 0.7 is first brought up to date in a scratch copy."""
    if "obs" not in store.root or "var" not in store.root:
        raise DataError(f"{store.name} is neither AnnData nor a Cell Ranger matrix. Convert it to h5ad.")
    if is_group(store.root["obs"]):
        return StoredDataset(store, workspace)
    import anndata

    with warnings.catch_warnings(action="ignore"):  # all about the file's age
        if store.path.is_dir():
            adata = anndata.read_zarr(store.path)
        else:
            with store.path.open("rb") as file:  # given the name, anndata would want a lock
                adata = anndata.read_h5ad(file)  # type: ignore[arg-type]
    path = workspace.new_folder() / "updated.h5ad"
    with writing(f"a scratch copy of {store.name} in {workspace.scratch}"):
        MemoryDataset(adata).save(path)
    updated = Store(path, store.name)
    workspace.cleanup.callback(updated.close)
    return StoredDataset(updated, workspace)
