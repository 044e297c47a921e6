"""How a node is encoded, and where a group keeps its children."""

from contextlib import suppress
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError

VERSIONS = {  # the plain one, which we write, comes first
    **dict.fromkeys(("array", "string-array", "string", "numeric-scalar", "categorical"), ("0.2.0",)),
    **dict.fromkeys(("anndata", "raw", "null", "csr_matrix", "csc_matrix"), ("0.1.0",)),
    **dict.fromkeys(("nullable-integer", "nullable-boolean", "nullable-string-array"), ("0.1.0",)),
    **dict.fromkeys(("MuData", "mudata"), ("0.1.0",)),
    "dataframe": ("0.2.0", "0.1.0", "0.3.0"),
    "dict": ("0.1.0", "0.2.0"),
}
_POSITIONAL = (("dataframe", "0.3.0"), ("dict", "0.2.0"))


def is_group(node: Any) -> bool:
    return hasattr(node, "keys")


def as_text(values: Array) -> Array:
    """Any one-dimensional array as an array of str objects."""
    items = values.tolist()
    with suppress(TypeError):  # all at once, if all are bytes
        if len(texts := b"\0".join(items).decode(errors="replace").split("\0")) == len(items):
            return np.array(texts, dtype=object)
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]
    return np.array(texts, dtype=object)


def attribute(node: Any, name: str) -> list[str]:
    """A text attribute as a list, since writers disagree on scalars and on bytes."""
    return as_text(np.atleast_1d(node.attrs.get(name, []))).tolist()


def encoding(node: Any) -> str:
    return "".join(attribute(node, "encoding-type"))


def version(node: Any) -> str:
    return "".join(attribute(node, "encoding-version"))


def known_encoding(node: Any) -> str:
    """The encoding of a node that is about to be read or changed; "" if its writer named none."""
    if (kind := encoding(node)) and version(node) not in VERSIONS.get(kind, ()) and version(node):
        raise UnknownEncodingError(node)
    return kind


class UnknownEncodingError(DataError):
    def __init__(self, node: Any) -> None:
        where = node.file.filename if hasattr(node, "file") else getattr(node.store, "root", node.store)
        super().__init__(
            f"{where} holds {node.name} as {encoding(node)!r} version {version(node)}, an encoding that wsvd "
            'does not know. Update wsvd, or save the file again with write_h5ad(..., compat="0.13").'
        )


def is_positional(group: Any) -> bool:
    """Whether the children are named by position, as under anndata's `compat="0.14"`."""
    return (encoding(group), version(group)) in _POSITIONAL


def child_keys(group: Any) -> dict[str, str]:
    """The key under which a dict keeps each item, or a data frame each column."""
    kind = known_encoding(group)
    if is_positional(group):
        return {name: keys.item() for name, keys in _positions(group).items()}
    is_frame = kind == "dataframe" or "column-order" in group.attrs
    return {name: name for name in (attribute(group, "column-order") if is_frame else sorted(group))}


def index_key(frame: Any) -> str:
    """The key of a data frame's row names."""
    if known_encoding(frame) and is_positional(frame):
        return _positions(frame).index[0]
    return "".join(attribute(frame, "_index")) or "_index"


def _positions(group: Any) -> Any:
    """The group as anndata reads it, with each child's key in place of its values."""
    from anndata.experimental import read_dispatched

    def key_or_read(read: Any, name: str, node: Any, iospec: Any) -> Any:
        return read(node) if node is group else np.array([name.rpartition("/")[2]], object)

    for key in group:  # anndata's own refusal names neither the file nor a remedy
        if encoding(group[key]) in VERSIONS:
            known_encoding(group[key])
    return read_dispatched(group, key_or_read)
