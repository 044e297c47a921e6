"""How a fit's dataclasses say which of their arrays follow the cells or the genes.

A field of type `PerCell` or `PerGene` has a row for every cell or gene of the input, and is stored so that
it follows subsets and reordering. Any other field belongs to the whole fit: a number, text, an `Array`, a
`list[float]`, a `dict[str, int]`, another such dataclass, or a tuple of arrays or dataclasses. Any may be
optional. A field with a default can be added without a new stored format.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from types import NoneType
from typing import Any, Union, get_args, get_origin, get_type_hints

import numpy as np

from wsvd_cli.engine.source import Array

type PerCell = Array
type PerGene = Array


def field_types(holder: type) -> dict[str, Any]:
    """The type of each field of a dataclass, without any `| None`."""
    hints = get_type_hints(holder)
    return {field.name: _required(hints[field.name]) for field in fields(holder)}


def map_rows[T](value: T, axis: Any, change: Callable[[Array], Array]) -> T:
    """A copy of a dataclass with `change` applied to each array of type `axis`, however deep."""

    def mapped(item: Any, kind: Any) -> Any:
        if is_dataclass(item) and not isinstance(item, type):
            kinds = field_types(type(item))
            return replace(item, **{name: mapped(getattr(item, name), kinds[name]) for name in kinds})
        if get_origin(kind) is tuple and item is not None:
            return tuple(mapped(part, get_args(kind)[0]) for part in item)
        return change(item) if kind is axis and item is not None else item

    return mapped(value, None)


def scatter_rows(values: Array, used: Array) -> Array:
    """`values` in the rows marked `used`, and zeros in the others. If all are used, it is no copy."""
    if used.all():
        return np.ascontiguousarray(values)
    everything = np.zeros((len(used), *values.shape[1:]), values.dtype)
    everything[used] = values
    return everything


def _required(hint: Any) -> Any:
    return (
        next(kind for kind in get_args(hint) if kind is not NoneType) if get_origin(hint) is Union else hint
    )
