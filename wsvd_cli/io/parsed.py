"""A matrix and its labels from a format that is not AnnData."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array, RowSource
from wsvd_cli.io.dataset import Axis, Categories, Dataset, Orientation, Slot
from wsvd_cli.io.elements.encoding import mark, require_dict, write_element, write_frame, write_rows
from wsvd_cli.io.elements.layout import as_text
from wsvd_cli.io.elements.store import open_for_writing


@dataclass(frozen=True)
class Frame:
    """The names along one axis, and what else is known of each."""

    names: Array
    columns: dict[str, Array | Categories] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.names)

    @classmethod
    def numbered(cls, length: int) -> Frame:
        """Names that count from 0, as anndata's do."""
        return cls(as_text(np.arange(length)))

    def take(self, rows: Array) -> Frame:
        columns: dict[str, Array | Categories] = {
            name: Categories(column.codes[rows], column.levels)
            if isinstance(column, Categories)
            else column[rows]
            for name, column in self.columns.items()
        }
        return Frame(self.names[rows], columns)


@dataclass
class ParsedDataset(Dataset):
    """What a reader of text, loom or Cell Ranger's HDF5 found."""

    name: str
    cells: Frame
    genes: Frame
    values: RowSource
    cells_in: Orientation
    corner: str = ""
    layers: dict[str, RowSource] = field(default_factory=dict)
    uns: dict[str, Any] = field(default_factory=dict)
    arrays: dict[Slot, Any] = field(default_factory=dict)  # in obsm, varm, obsp and varp

    def __post_init__(self) -> None:
        self.shape = len(self.cells), len(self.genes)

    def labels(self, axis: Axis) -> Array:
        return self._frame(axis).names

    def keys(self, group: str) -> list[str]:
        held: dict[str, Any] = {
            "obs": self.cells.columns,
            "var": self.genes.columns,
            "layers": self.layers,
            "uns": self.uns,
        }
        return list(held.get(group, [key for place, key in self.arrays if place == group]))

    def column(self, axis: Axis, name: str) -> Array | Categories:
        column = self._frame(axis).columns[name]
        return Categories.of(column) if isinstance(column, np.ndarray) and column.dtype == object else column

    def get(self, slot: Slot) -> Any:
        return self.uns[slot[1]] if slot[0] == "uns" else self.arrays[slot]

    def matrix(self, layer: str | None = None) -> RowSource:
        self._require_matrix(layer)
        return self.values if layer is None else self.layers[layer]

    def save(self, path: Path) -> None:
        with open_for_writing(path) as file:
            mark(file, "anndata")
            write_frame(file, "obs", self.cells.names, self.cells.columns)
            write_frame(file, "var", self.genes.names, self.genes.columns)
            write_element(file, "uns", self.uns)
            for (group, key), value in self.arrays.items():
                write_element(require_dict(file, group), key, value)
            write_rows(file, "X", self.values)
            for name, layer in self.layers.items():
                write_rows(require_dict(file, "layers"), name, layer)

    def _frame(self, axis: Axis) -> Frame:
        return self.cells if axis == "obs" else self.genes
