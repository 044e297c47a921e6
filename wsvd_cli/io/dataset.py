"""What the rest of the package sees of an input, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError

type Axis = Literal["obs", "var"]
type Orientation = Literal["rows", "columns"]
type Slot = tuple[str, str]
"""A place in an AnnData, such as ("obsm", "X_pca"), ("var", "wsvd_used") or ("uns", "pca")."""

INTENSITIES = "intensities"
"""The key in uns under which a reader says which intensities it read, so that its outputs say so too."""

_TYPE_COLUMNS = ("feature_types", "feature_type")
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "feature_id")
_SYMBOL_COLUMNS = ("gene_symbols", "gene_symbol", "symbol", "gene_name", "gene_names", "feature_name")


@dataclass(frozen=True)
class Categories:
    """A column of labels: an index into `levels` for each row, and -1 where the label is missing."""

    codes: Array
    levels: Array

    @classmethod
    def of(cls, labels: Array) -> Categories:
        """Text as categories, with the levels sorted."""
        levels = sorted(set(labels))
        code = {level: number for number, level in enumerate(levels)}
        codes = np.fromiter(map(code.__getitem__, labels), np.int32, len(labels))
        return cls(codes, np.array(levels, dtype=object))

    def text(self) -> Array:
        """Each row's label, empty where it is missing."""
        return np.append(self.levels.astype(object), "")[self.codes]


@dataclass(frozen=True)
class LayerStream:
    """Dense cells × genes layers that arrive a run of rows at a time, as one array for each name."""

    names: tuple[str, ...]
    dtype: Any
    chunks: Iterator[Mapping[str, Array]]

    def pour(self, layers: Mapping[str, Any]) -> None:
        """Fill an array, in memory or on disk, for each name."""
        start = 0
        for chunk in self.chunks:
            stop = start + len(chunk[self.names[0]])
            for name in self.names:
                layers[name][start:stop] = chunk[name]
            start = stop
        if start != len(layers[self.names[0]]):
            raise AssertionError(f"the stream ended after {start} rows")


@dataclass
class Annotations:
    """What a command adds to a data set."""

    values: dict[Slot, Any] = field(default_factory=dict)  # arrays; in uns, nested dicts; None deletes
    layers: LayerStream | None = None


class Dataset(ABC):
    """Cells × genes matrices with their labels and metadata."""

    name: str  # for messages: the path, or "the AnnData"
    shape: tuple[int, int]
    cells_in: Orientation = "rows"  # how the file lay
    corner = ""  # a table's first header field

    @abstractmethod
    def labels(self, axis: Axis) -> Array:
        """The cell or gene names, as an array of str."""

    @abstractmethod
    def keys(self, group: str) -> list[str]:
        """The names in "obs", "var", "obsm", "varm", "uns" or "layers". `.raw` is the layer "raw"."""

    @abstractmethod
    def column(self, axis: Axis, name: str) -> Array | Categories:
        """Numbers (NaN where missing) or booleans as an array; text and categoricals as Categories."""

    @abstractmethod
    def get(self, slot: Slot) -> Any:
        """An array from obsm or varm, or a value from uns: nested dicts of arrays, numbers and str."""

    @abstractmethod
    def matrix(self, layer: str | None = None) -> RowSource:
        """X or a layer, with this data set's genes as its columns. It is in memory if it fits there."""

    @abstractmethod
    def save(self, path: Path) -> None:
        """Write all that the data set holds as a new h5ad file. `output.write_h5ad` does so safely."""

    def expression_genes(self) -> Array | None:
        """Which features are gene expression; None unless they lie beside antibodies, peaks or the like."""
        for types in self._gene_text(_TYPE_COLUMNS):
            expression = types == "Gene Expression"
            if expression.any() and not expression.all():
                return expression
        return None

    def real_cells(self) -> Array | None:
        """Which rows are cells; None if all are. CosMx's cell 0 is the transcripts in no cell."""
        keys = {key.lower(): key for key in self.keys("obs")}
        if "fov" not in keys or keys.get("cell_id") != "cell_ID":
            return None
        ids = self.column("obs", "cell_ID")
        real = ids.text() != "0" if isinstance(ids, Categories) else ids != 0
        return None if real.all() else real

    @property
    def holds_intensities(self) -> bool:
        """Whether a reader found the values to be a mass spectrometer's, logged or not, and never counts."""
        return INTENSITIES in self.keys("uns")

    def gene_aliases(self) -> list[Array]:
        """The gene names, then each column of IDs or symbols. A gene with no such alias has "" there."""
        return [self.labels("var"), *self._gene_text(_ID_COLUMNS + _SYMBOL_COLUMNS)]

    def gene_symbols(self) -> Array:
        """Each gene's symbol where a column gives one, and otherwise its name."""
        names, symbols = self.labels("var"), self._gene_text(_SYMBOL_COLUMNS)
        return np.where(symbols[0] == "", names, symbols[0]) if symbols else names

    def _gene_text(self, names: tuple[str, ...]) -> list[Array]:
        columns = [self.column("var", key) for key in self.keys("var") if key.lower() in names]
        return [column.text() for column in columns if isinstance(column, Categories)]

    def _require_matrix(self, layer: str | None, has_x: bool = True) -> None:
        layers = self.keys("layers")
        if has_x if layer is None else layer in layers:
            return
        wanted = "X matrix" if layer is None else f"layer {layer!r}"
        remedy = f"Give --layer one of: {', '.join(layers)}." if layers else "It holds no layers at all."
        raise DataError(f"{self.name} has no {wanted}. {remedy}")
