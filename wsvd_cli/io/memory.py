"""An AnnData object as a data set."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from scipy import sparse

from wsvd_cli.engine.source import Array, MemorySource, RowSource
from wsvd_cli.io.checks import canonical, check_shape, checked_csr, checked_offsets, value_type
from wsvd_cli.io.dataset import Annotations, Axis, Categories, Dataset, LayerStream, Slot
from wsvd_cli.io.sources import raw_columns, select_columns
from wsvd_cli.io.stores.elements import as_text
from wsvd_cli.io.stores.matrices import stored_matrix
from wsvd_cli.io.stores.store import Store, open_for_writing
from wsvd_cli.io.workspace import Workspace

if TYPE_CHECKING:
    from anndata import AnnData


class MemoryDataset(Dataset):
    """Any AnnData: a view or not, backed or in memory, dense or sparse. Only `annotate` changes it."""

    def __init__(self, adata: AnnData) -> None:
        self.name = "the AnnData"
        self.adata = adata
        self.shape = adata.shape
        check_shape(self.name, self.shape)

    def labels(self, axis: Axis) -> Array:
        return as_text(np.asarray(getattr(self.adata, axis).index))

    def keys(self, group: str) -> list[str]:
        names = [name for name in getattr(self.adata, group) if isinstance(name, str)]  # X is the layer None
        return [*names, "raw"] if group == "layers" and self._has_raw() else names

    def column(self, axis: Axis, name: str) -> Array | Categories:
        import pandas as pd

        series = getattr(self.adata, axis)[name]
        if pd.api.types.is_numeric_dtype(series.dtype):
            if series.hasnans:
                return series.to_numpy(np.float64, na_value=np.nan)
            return series.to_numpy(getattr(series.dtype, "numpy_dtype", None))
        labels = pd.Categorical(series)
        return Categories(np.array(labels.codes), as_text(np.asarray(labels.categories, dtype=object)))

    def get(self, slot: Slot) -> Any:
        group, key = slot
        value = getattr(self.adata, group)[key]
        return value if group == "uns" else np.asarray(value)

    def matrix(self, layer: str | None = None) -> RowSource:
        adata = self.adata
        if layer is None:
            values = adata.X
            self._require_matrix(layer, values is not None)
            return self._rows(values)
        self._require_matrix(layer)
        if layer == "raw" and self._has_raw():
            columns = raw_columns(self.name, as_text(np.asarray(adata.raw.var_names)), self.labels("var"))
            return select_columns(self._rows(adata.raw.X), columns)
        return self._rows(adata.layers[layer])

    def save(self, path: Path) -> None:
        import anndata

        adata = self.adata.to_memory() if self.adata.isbacked else self.adata
        with anndata.settings.override(allow_write_nullable_strings=True), open_for_writing(path) as file:
            anndata.io.write_elem(file, "/", adata)
            if adata.raw is None and "raw" in file:
                del file["raw"]  # a null, on which older readers fail

    def annotate(self, annotations: Annotations) -> None:
        """Add the results in place. A view becomes an object of its own, as it does under scanpy."""
        from anndata import ImplicitModificationWarning

        layers = _collected(annotations.layers, self.shape) if annotations.layers else {}
        values = annotations.values | {("layers", name): layer for name, layer in layers.items()}
        with warnings.catch_warnings(action="ignore", category=ImplicitModificationWarning):
            if self.adata.is_view:
                self.adata.obs = self.adata.obs.copy()
            for (group, key), value in values.items():
                holder = getattr(self.adata, group)
                if value is not None:
                    holder[key] = value
                elif key in holder:
                    del holder[key]

    def _has_raw(self) -> bool:
        return self.adata.raw is not None and "raw" not in self.adata.layers

    def _rows(self, values: Any) -> RowSource:
        node = getattr(values, "group", values)
        if isinstance(node, h5py.HLObject):  # backed
            memory = sys.maxsize if getattr(values, "format", None) == "csc" else 0
            store = Store(Path(node.file.filename), node.file.filename, node.file)
            return stored_matrix(store, node.name.lstrip("/"), values.shape, Workspace(memory, Path()))
        if hasattr(values, "compute"):  # a Dask array
            values = values.compute()
        if sparse.issparse(values):
            return MemorySource(self._csr(values))
        if isinstance(values, np.ma.MaskedArray):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        values = np.asarray(values)
        return MemorySource(np.ascontiguousarray(values, value_type(self.name, values.dtype)))

    def _csr(self, matrix: Any) -> sparse.csr_array:
        if matrix.format == "csc":
            return self._csr(sparse.csc_array(matrix).T).T.tocsr()
        matrix = matrix.tocsr()
        offsets = checked_offsets(self.name, matrix.indptr, matrix.shape[0], len(matrix.data))
        rows = checked_csr(self.name, matrix.data, matrix.indices, offsets, matrix.shape[1])
        return rows if rows.has_canonical_format else canonical(rows.copy())


def _collected(stream: LayerStream, shape: tuple[int, int]) -> dict[str, Array]:
    layers = {name: np.empty(shape, stream.dtype) for name in stream.names}
    stream.pour(layers)
    return layers
