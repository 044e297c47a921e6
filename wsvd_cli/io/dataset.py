"""What the rest of the package sees of an input, whatever its format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from wsvd_cli.engine.source import Array, RowSource

Axis: TypeAlias = Literal["obs", "var"]
Slot: TypeAlias = tuple[str, str]
"""A place in an AnnData, such as ("obsm", "X_pca"), ("var", "wsvd_used") or ("uns", "pca")."""


@dataclass(frozen=True)
class Categories:
    """A column of labels: an index into `levels` for each row, and -1 where the label is missing."""

    codes: Array
    levels: Array


@dataclass(frozen=True)
class LayerStream:
    """Dense cells × genes layers that arrive a run of rows at a time, as one array for each name."""

    names: tuple[str, ...]
    dtype: Any
    chunks: Iterator[Mapping[str, Array]]


@dataclass
class Annotations:
    """What a command adds to a data set."""

    values: dict[Slot, Any] = field(default_factory=dict)  # arrays; in uns, nested dicts; None deletes
    layers: LayerStream | None = None


class Dataset(ABC):
    """Cells × genes matrices with their labels and metadata."""

    name: str  # for messages: the path, or "the AnnData"
    shape: tuple[int, int]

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
