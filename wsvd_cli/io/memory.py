"""An AnnData object as a data set."""

import sys
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.io.arrays import array_rows
from wsvd_cli.io.checks import check_shape
from wsvd_cli.io.dataset import Annotations, Axis, Categories, Dataset, LayerStream, NewX, Slot
from wsvd_cli.io.elements.layout import as_text
from wsvd_cli.io.elements.store import open_for_writing
from wsvd_cli.io.raw import raw_matrix
from wsvd_cli.io.workspace import Workspace

if TYPE_CHECKING:
    from anndata import AnnData


class MemoryDataset(Dataset):
    """Any AnnData: a view or not; in memory, backed or lazy. Only `annotate` changes it."""

    def __init__(self, adata: AnnData, workspace: Workspace | None = None) -> None:
        self.name = "the AnnData"
        self.adata = adata
        self.shape = adata.shape
        self._workspace = workspace or Workspace(sys.maxsize, Path())
        check_shape(self.name, self.shape)

    @property
    def has_x(self) -> bool:
        return self.adata.isbacked or None in self.adata.layers

    def labels(self, axis: Axis) -> Array:
        return _index(getattr(self.adata, axis))

    def keys(self, group: str) -> list[str]:
        holder = getattr(self.adata, group)
        names = [name for name in getattr(holder, "columns", holder) if isinstance(name, str)]  # X is None
        return [*names, "raw"] if group == "layers" and self._raw() is not None else names

    def column(self, axis: Axis, name: str) -> Array | Categories:
        return _column(getattr(self.adata, axis), name)

    def get(self, slot: Slot) -> Any:
        group, key = slot
        value = getattr(self.adata, group)[key]
        return _plain(value) if group == "uns" else np.asarray(value)

    def matrix(self, layer: str | None = None) -> RowSource:
        self._require_matrix(layer)
        if layer == "raw" and (raw := self._raw()) is not None:
            columns = {name: partial(_column, raw.var, name) for name in raw.var.columns}
            return raw_matrix(self, array_rows(self.name, raw.X, self._workspace), _index(raw.var), columns)
        return array_rows(
            self.name, self.adata.X if layer is None else self.adata.layers[layer], self._workspace
        )

    def save(self, path: Path) -> None:
        from anndata.io import write_elem

        adata = self.adata.to_memory() if self.adata.isbacked else self.adata
        with open_for_writing(path) as file:
            write_elem(file, "/", adata)
            if adata.raw is None and "raw" in file:
                del file["raw"]  # a null, on which older readers fail

    def annotate(self, annotations: Annotations) -> None:
        """Add the results in place. A view becomes an object of its own, as it does under scanpy."""
        from anndata import AnnData, ImplicitModificationWarning

        adata = self.adata
        layers = _collected(annotations.layers, self.shape) if annotations.layers else {}
        values = annotations.values | {("layers", name): layer for name, layer in layers.items()}
        if annotations.x:
            values |= _new_matrices(adata, annotations.x)
        with warnings.catch_warnings(action="ignore", category=ImplicitModificationWarning):
            if adata.is_view and adata.isbacked:  # it can have no file of its own
                AnnData.__init__(adata, adata.to_memory(copy=True))
            elif adata.is_view:
                adata.obs = adata.obs.copy()
            for (group, key), value in values.items():
                holder = getattr(adata, group)
                if value is not None:
                    holder[key] = _for_pandas(value)
                elif key in holder:
                    del (holder.ds if _is_lazy(holder) else holder)[key]

    def _raw(self) -> Any:
        """`.raw`, unless a real layer has that name."""
        return None if "raw" in self.adata.layers else self.adata.raw


def copy_of(adata: AnnData) -> AnnData:
    """A copy. anndata has none for arrays that are open in a file, so those are read."""
    try:
        return adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    except NotImplementedError:
        return adata.to_memory(copy=True)


def _is_lazy(frame: Any) -> bool:
    from anndata.experimental.backed import Dataset2D

    return isinstance(frame, Dataset2D)


def _index(frame: Any) -> Array:
    return as_text(np.asarray(frame.true_index if _is_lazy(frame) else frame.index))


def _column(frame: Any, name: str) -> Array | Categories:
    import pandas as pd

    series = (frame[[name]].to_memory() if _is_lazy(frame) else frame)[name]
    if pd.api.types.is_numeric_dtype(series.dtype):
        if series.hasnans:
            return series.to_numpy(np.float64, na_value=np.nan)
        return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
    labels = pd.Categorical(series)
    return Categories(np.array(labels.codes), as_text(np.asarray(labels.categories, dtype=object)))


def _plain(value: Any) -> Any:
    """A value from uns as an h5ad file gives it: computed, and with text as str objects."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    value = value.compute() if hasattr(value, "numblocks") else value
    return value.astype(object) if isinstance(value, np.ndarray) and value.dtype.kind in "TU" else value


def _for_pandas(value: Any) -> Any:
    import pandas as pd

    if isinstance(value, Categories):
        return pd.Categorical.from_codes(value.codes, pd.Index(value.levels))
    return value


def _new_matrices(adata: Any, new: NewX) -> dict[Any, Any]:
    """By slot, where X is the layer None."""
    as_before = sparse.csr_matrix if isinstance(adata.X, sparse.spmatrix) else sparse.csr_array
    old = adata.X.copy() if adata.is_view and new.old_to else adata.X
    matrices: dict[Any, Any] = {("layers", new.old_to): old} if new.old_to else {}
    for name, source in [*new.layers.items(), (None, new.values)]:
        rows = source.read(0, source.shape[0])
        matrices["layers", name] = rows.copy() if isinstance(rows, np.ndarray) else as_before(rows, copy=True)
    return matrices


def _collected(stream: LayerStream, shape: tuple[int, int]) -> dict[str, Array]:
    layers = {name: np.empty(shape, stream.dtype) for name in stream.names}
    stream.pour(layers)
    return layers
