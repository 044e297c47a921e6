"""Changing an h5ad file in place, in whichever layout its groups have."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from wsvd_cli.io.elements.decoding import OLD_CATEGORIES, read_column
from wsvd_cli.io.elements.encoding import mark, require_dict, set_column_order, write_element
from wsvd_cli.io.elements.layout import VERSIONS, attribute, child_keys, encoding, is_positional, version

_NEW, _MERGED = "wsvd-new", "wsvd-merged"


@contextmanager
def replacing(file: h5py.Group, name: str, keys: Collection[str]) -> Iterator[h5py.Group]:
    """Remove `keys` from obs, var or a dict. What is written under them into the group given is added."""
    group = require_dict(file, name)
    if is_positional(group):
        yield (new := file.create_group(_NEW))
        (_merge_columns if name in ("obs", "var") else _merge_items)(file, group, new, keys)
        del file[_NEW], file[name]
        file.move(_MERGED, name)
        return
    for key in keys:
        for path in (key, f"{OLD_CATEGORIES}/{key}"):
            group.pop(path, None)  # all of them first, so that the new ones can take their space
    yield group
    if name in ("obs", "var"):
        columns = dict.fromkeys([*attribute(group, "column-order"), *keys])
        set_column_order(group, [column for column in columns if column in group])


def make_plain(file: h5py.File) -> None:
    """Re-encode what R cannot read, or what anndata would misread."""
    paths: list[str] = []
    file.visit(paths.append)
    kinds = {path: encoding(file[path]) for path in paths}
    for path, kind in kinds.items():
        if kind == "nullable-string-array" and version(file[path]) in ("", *VERSIONS[kind]):
            if not file[path]["mask"][...].any():
                write_element(file, path, file[path]["values"][...])
            elif file[path]["values"].ndim == 1:
                write_element(file, path, read_column(file, path))
        elif (kind == "dataframe" or path in ("obs", "var")) and version(file[path]) in ("", "0.1.0"):
            _update_frame(file[path])


def _update_frame(frame: h5py.Group) -> None:
    """From the layout of anndata 0.7, in which a categorical could not be added."""
    for name, levels in list(frame.get(OLD_CATEGORIES, {}).items()):
        if isinstance(frame.get(name), h5py.Dataset):
            codes = frame[name][...]
            write_element(frame, name, {"codes": np.where(codes < 0, -1, codes), "categories": levels[...]})
            mark(frame[name], "categorical").attrs["ordered"] = bool(np.any(levels.attrs.get("ordered", 0)))
    frame.pop(OLD_CATEGORIES, None)
    mark(frame, "dataframe").attrs["_index"] = "".join(attribute(frame, "_index")) or "_index"
    set_column_order(frame, attribute(frame, "column-order"))


def _merge_columns(file: h5py.Group, old: h5py.Group, new: h5py.Group, keys: Collection[str]) -> None:
    from anndata.io import read_elem, write_elem

    frame: Any = read_elem(old)
    frame = frame.drop(columns=[key for key in keys if key not in new], errors="ignore")
    columns = {key: read_elem(new[key]) for key in keys if key in new}
    write_elem(file, _MERGED, frame.assign(**columns), compat="0.14")


def _merge_items(file: h5py.Group, old: h5py.Group, new: h5py.Group, keys: Collection[str]) -> None:
    """anndata lays out empty items, and links to the real ones take their places. No value is copied."""
    from anndata.io import write_elem

    items = {name: old[key] for name, key in child_keys(old).items() if name not in keys} | dict(new)
    write_elem(file, _MERGED, dict.fromkeys(items), compat="0.14")
    merged = file[_MERGED]
    for name, key in child_keys(merged).items():
        del merged[key]
        merged[key] = items[name]
