"""What the rest of the package sees of an input, whatever its format."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.errors import DataError
from wsvd_cli.io.conventions import CONTROLS, COSMX_PROBE, PROTEIN_COLUMNS, TYPE_COLUMNS, squeezed
from wsvd_cli.io.kinds import counted, left_out_features

type Axis = Literal["obs", "var"]
type Orientation = Literal["rows", "columns"]
type Slot = tuple[str, str]
"""A place in an AnnData, such as ("obsm", "X_pca"), ("var", "wsvd_used") or ("uns", "pca")."""

INTENSITIES = "intensities"
"""The key in uns under which a reader says which intensities it read, so that its outputs say so too."""

_MANY_LEVELS = 1000
_ID_COLUMNS = ("gene_ids", "gene_id", "ensembl_id", "feature_id")
_SYMBOL_COLUMNS = ("gene_symbols", "gene_symbol", "symbol", "gene_name", "gene_names", "feature_name")


@dataclass(frozen=True)
class Categories:
    """A column of labels: an index into `levels` for each row, and -1 where the label is missing."""

    codes: Array
    levels: Array

    @classmethod
    def of(cls, labels: Array) -> Categories:
        """Text as categories, with the levels sorted unless they are a long list of IDs."""
        distinct = set(labels.tolist())
        if _MANY_LEVELS < len(distinct) == len(labels) and "" not in distinct:
            return cls(np.arange(len(labels), dtype=np.int32), labels.astype(object))
        levels = sorted(distinct)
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


@dataclass(frozen=True)
class NewX:
    """A matrix to take the place of X, and others to become layers."""

    values: RowSource
    old_to: str | None  # the layer that the old X becomes; with None it is dropped
    layers: Mapping[str, RowSource]
    threads: int = 1


@dataclass
class Annotations:
    """What a command adds to a data set."""

    values: dict[Slot, Any] = field(default_factory=dict)  # arrays; in uns, nested dicts; None deletes
    layers: LayerStream | None = None
    x: NewX | None = None


class Dataset(ABC):
    """Cells × genes matrices with their labels and metadata."""

    name: str  # for messages: the path, or "the AnnData"
    shape: tuple[int, int]
    cells_in: Orientation = "rows"  # how the file lay
    corner = ""  # a table's first header field
    annotations: Sequence[str] = ()  # the rows and columns of a table that went to obs and var

    @property
    def has_x(self) -> bool:
        return True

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

    def start_saving(self, output: Path) -> None:  # noqa: B027
        """Begin, on another thread, whatever part of writing `output` need not wait for the results."""

    def expression_genes(self) -> Array | None:
        """Which features to fit; None unless they lie beside controls, antibodies, decoys or the like."""
        masks = list(self._left_out_features.values())
        return ~np.any(masks, axis=0) if masks else None

    def real_cells(self) -> Array | None:
        """Which rows are cells; None if all are. CosMx's cell 0 is the transcripts in no cell."""
        keys = {squeezed(key): key for key in self.keys("obs")}
        if "fov" not in keys or "cellid" not in keys:
            return None
        if keys["cellid"] != "cell_ID" and not re.search(
            f"\0{COSMX_PROBE}", "\0".join([*self.labels("var"), ""])
        ):
            return None  # other tools count their cells from 0
        real = ~np.isin(self._text("obs", keys["cellid"]), ["0", "0.0"])
        return None if real.all() else real

    def left_out(self) -> str | None:
        """A sentence that lists what no model is given, if there is anything."""
        parts = [
            counted(kind, self.labels("var")[mask].tolist()) for kind, mask in self._left_out_features.items()
        ]
        if (real := self.real_cells()) is not None:
            parts.append(counted("rows of transcripts in no cell", self.labels("obs")[~real].tolist()))
        if self.annotations:
            parts.append(counted("annotations", self.annotations))
        return f"Left out of the fit: {'; '.join(parts)}." if parts else None

    @property
    def holds_intensities(self) -> bool:
        """Whether a reader found the values to be a mass spectrometer's, logged or not, and never counts."""
        return INTENSITIES in self.keys("uns")

    def gene_aliases(self) -> list[Array]:
        """The gene names, then each column of IDs or symbols. A gene with no such alias has "" there."""
        return [self.labels("var"), *self._gene_text(_ID_COLUMNS + _SYMBOL_COLUMNS)]

    def gene_ids(self) -> Array | None:
        """Each gene's ID, if a column gives them."""
        return next(iter(self._gene_text(_ID_COLUMNS)), None)

    def gene_symbols(self) -> Array:
        """Each gene's symbol where a column gives one, and otherwise its name."""
        names, symbols = self.labels("var"), self._gene_text(_SYMBOL_COLUMNS)
        return np.where(symbols[0] == "", names, symbols[0]) if symbols else names

    @cached_property
    def _left_out_features(self) -> dict[str, Array]:
        keys = {squeezed(key): key for key in self.keys("var")}
        flags = [heading for kind in CONTROLS.values() for heading in kind.flags]

        def columns(headings: Sequence[str]) -> dict[str, Array]:
            return {heading: self._text("var", keys[heading]) for heading in headings if heading in keys}

        names = [
            self.labels("var"),
            *self._gene_text(_SYMBOL_COLUMNS)[:1],
            *columns(PROTEIN_COLUMNS).values(),
        ]
        return left_out_features(names, list(columns(TYPE_COLUMNS).values()), columns(flags))

    def _text(self, axis: Axis, name: str) -> Array:
        column = self.column(axis, name)
        return column.text() if isinstance(column, Categories) else np.char.mod("%g", column.astype(float))

    def _gene_text(self, names: tuple[str, ...]) -> list[Array]:
        columns = [self.column("var", key) for key in self.keys("var") if key.lower() in names]
        return [column.text() for column in columns if isinstance(column, Categories)]

    def _require_matrix(self, layer: str | None) -> None:
        layers = self.keys("layers")
        if self.has_x if layer is None else layer in layers:
            return
        wanted = "X matrix" if layer is None else f"layer {layer!r}"
        remedy = f"Give --layer one of: {', '.join(layers)}." if layers else "It holds no layers at all."
        raise DataError(f"{self.name} has no {wanted}. {remedy}")
