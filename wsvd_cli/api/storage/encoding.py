"""Any model's dataclasses as slots, and back. `models/axes.py` says what they may hold.

R and zarr change dtypes, turn an array of one item into a scalar, and may drop what is empty. So a layout,
which is kept as one string, lists every field that is present, and each array's dtype and shape.
"""

from dataclasses import dataclass, field, is_dataclass
from typing import Any, TypeVar, get_args, get_origin

import numpy as np

from wsvd_cli.api.storage.slots import Slots
from wsvd_cli.engine.source import Array
from wsvd_cli.io.dataset import Dataset, Slot
from wsvd_cli.models.axes import PerCell, PerGene, field_types

type Layout = dict[str, dict[str, Any]]
"""By a field's path, such as "state.coding.mean_size": its "length", or its "dtype", "shape" and "slot"."""

_AXES: dict[Any, str] = {PerCell: "obs", PerGene: "var"}


@dataclass
class Encoder:
    """Gathers the arrays that follow cells or genes, and the layout."""

    slots: Slots
    arrays: dict[Slot, Array] = field(default_factory=dict)
    layout: Layout = field(default_factory=dict)
    _placed: dict[tuple[int, str], Slot] = field(default_factory=dict)

    def encode(self, value: Any, path: str = "", kind: Any = None) -> Any:
        """What is left of `value` for uns, which is None if nothing is."""
        entry = self.layout[path] = {}
        if is_dataclass(value):
            parts = {name: (getattr(value, name), kind) for name, kind in field_types(type(value)).items()}
        elif isinstance(value, tuple):
            entry["length"] = len(value)
            parts = {str(at): (item, get_args(kind)[0]) for at, item in enumerate(value)}
        elif kind in (bool, int, float, str):
            return kind(value)
        elif isinstance(value, dict):
            return dict(value) or None
        else:
            return self._array(np.asarray(value), path, _AXES.get(kind))
        encoded = {
            name: self.encode(item, _within(path, name), kind)
            for name, (item, kind) in parts.items()
            if item is not None
        }
        return {name: item for name, item in encoded.items() if item is not None} or None

    def _array(self, array: Array, path: str, axis: str | None) -> Array | None:
        is_text = array.dtype.kind in "OUT"
        entry = self.layout[path]
        entry |= {"dtype": "str" if is_text else array.dtype.name, "shape": array.shape[bool(axis) :]}
        if not array.size:
            return None
        if axis is None:
            return array.astype(object) if is_text else array
        entry["slot"] = slot = self._placed.setdefault((id(array), axis), self.slots.of_field(path, axis))
        if slot == self.slots.of_field(path, axis):
            assert slot not in self.arrays, f"two fields are stored in {slot}"
            self.arrays[slot] = array if slot[0] == axis else array.reshape(len(array), -1)
        return None


@dataclass(frozen=True)
class Decoder:
    """Reads fields back. `state` is the type of a `Fit`'s state."""

    dataset: Dataset
    layout: Layout
    state: type | None = None

    def decode(self, kind: Any, stored: Any, path: str = "") -> Any:
        """`stored` is what uns holds for this field. Raises KeyError if a part of it has gone."""
        kind, entry = self.state if isinstance(kind, TypeVar) else kind, self.layout[path]
        if isinstance(kind, type) and is_dataclass(kind):
            kinds = {name: of for name, of in field_types(kind).items() if _within(path, name) in self.layout}
            return kind(**{name: self._part(of, stored, path, name) for name, of in kinds.items()})
        if get_origin(kind) is tuple:
            return tuple(
                self._part(get_args(kind)[0], stored, path, str(at)) for at in range(entry["length"])
            )
        if get_origin(kind) is dict:
            return {name: scalar(get_args(kind)[1], item) for name, item in (stored or {}).items()}
        if kind in _AXES:
            return self._rows(entry, self.dataset.shape[kind is PerGene])
        if stored is None and 0 not in entry.get("shape", ()):
            raise KeyError(path)
        if "dtype" not in entry:
            return scalar(kind, stored)
        array = as_array([] if stored is None else stored, entry["dtype"]).reshape(entry["shape"])
        return array.tolist() if get_origin(kind) is list else array

    def _part(self, kind: Any, stored: Any, path: str, name: str) -> Any:
        return self.decode(kind, (stored or {}).get(name), _within(path, name))

    def _rows(self, entry: dict[str, Any], n_rows: int) -> Array:
        values: Any = np.empty(0)
        if "slot" in entry:
            group, name = entry["slot"]
            is_column = group in _AXES.values()
            values = self.dataset.column(group, name) if is_column else self.dataset.get((group, name))
        return as_array(values, entry["dtype"]).reshape(n_rows, *entry["shape"])


def scalar[T](kind: type[T], stored: Any) -> T:
    """A number, switch or string, also where it was stored as an array of one."""
    return kind(np.ravel(stored).tolist()[0])  # type: ignore[call-arg]


def as_array(stored: Any, dtype: str) -> Array:
    """An array of at least one dimension, whichever reader it came through."""
    array = np.atleast_1d(stored)
    return np.array(array.tolist(), str) if dtype == "str" else np.require(array, dtype, "C")


def _within(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
