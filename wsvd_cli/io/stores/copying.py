"""A store copied whole into a new h5ad file, elements of unknown kinds included."""

import json
import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.io.elements.encoding import fill
from wsvd_cli.io.elements.layout import encoding, is_group
from wsvd_cli.io.elements.store import Store, open_for_writing
from wsvd_cli.io.failures import reading
from wsvd_cli.io.ledger import note_read
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.atomic import temporary_sibling

EARLY_BYTES = range(2**24, 2**31)  # a smaller copy takes no time, and Ctrl-C would wait too long for a larger


def copy_early(store: Store, output: Path, workspace: Workspace) -> Future[Path] | None:
    """Copy an h5ad file beside `output` while libraries and kernels load, which leaves a core idle."""
    if (
        workspace.threads < 2
        or not isinstance(store.root, h5py.File)
        or store.path.stat().st_size not in EARLY_BYTES
    ):
        return None
    temporary = workspace.cleanup.enter_context(temporary_sibling(output.resolve()))
    return workspace.cleanup.enter_context(ThreadPoolExecutor(1)).submit(
        shutil.copyfile, store.path, temporary
    )


def copy_store(store: Store, path: Path, early: Future[Path] | None = None) -> None:
    """Write a file that stands alone: it refers to no other, and changing one group changes no other."""
    if isinstance(store.root, h5py.File):
        if early:
            shutil.move(early.result(), path)
        else:
            shutil.copyfile(store.path, path)
        store.check_unchanged()
        with open_for_writing(path, existing=True) as file:
            _detach(store.root, file, {file.id})
    elif isinstance(store.root, h5py.Group):
        with open_for_writing(path) as file:
            file.attrs.update(store.root.attrs)
            for name, node in store.root.items():
                file.copy(node, name, expand_soft=True, expand_external=True, expand_refs=True)
    else:
        with open_for_writing(path) as file:
            _copy_zarr_group(store.root, file, store.name)


def _detach(original: h5py.Group, copy: h5py.Group, seen: set[Any]) -> None:
    """Replace the links below `copy`, and arrays whose values lie in other files, with what they refer to."""
    for name in list(copy):
        link, node = original.get(name, getlink=True), original.get(name)
        if node is None:  # a link that led nowhere already
            continue
        for file in _files_behind(node):
            note_read(file)
        if isinstance(node, h5py.Dataset) and (node.is_virtual or node.external):
            del copy[name]
            _copy_array(node, copy, name, node.file.filename)
            continue
        editable = isinstance(node, h5py.Group) and "indptr" not in node
        if isinstance(link, h5py.HardLink) and not (editable and copy[name].id in seen):
            if isinstance(node, h5py.Group):
                seen.add(copy[name].id)
                _detach(node, copy[name], seen)
            continue
        del copy[name]
        copy.copy(node, name, expand_soft=True, expand_external=True, expand_refs=True)


def _files_behind(node: h5py.Group | h5py.Dataset) -> list[Path]:
    home = Path(node.file.filename)
    sources = node.virtual_sources() if isinstance(node, h5py.Dataset) and node.is_virtual else []
    return [home, *(home.parent / source.file_name for source in sources if source.file_name != ".")]


def _copy_zarr_group(source: Any, target: h5py.Group, store_name: str) -> None:
    _copy_attributes(source, target)
    with reading(store_name):
        members = dict(sorted(source.members()))  # they arrive in any order
    for name, node in members.items():
        if is_group(node):
            _copy_zarr_group(node, target.create_group(name), store_name)
        else:
            _copy_array(node, target, name, store_name)


def _copy_array(source: Any, parent: h5py.Group, name: str, store_name: str) -> None:
    def values_at(piece: Any) -> Array:
        with reading(store_name):
            return np.asarray(source[piece]).astype(target.dtype, copy=False)

    if encoding(source) == "null":
        target = parent.create_dataset(name, data=h5py.Empty("f"))
    else:
        target = parent.create_dataset(name, source.shape, _hdf5_type(source.dtype))
        fill(target, values_at)
    _copy_attributes(source, target)


def _hdf5_type(dtype: Any) -> np.dtype[Any]:
    if dtype.names:
        return np.dtype([(name, _hdf5_type(dtype[name].base), dtype[name].shape) for name in dtype.names])
    return h5py.string_dtype() if dtype.kind in "OUT" else dtype


def _copy_attributes(source: Any, target: Any) -> None:
    """Zarr's attributes are JSON. What HDF5 has no type for, such as a dict, is kept as JSON text."""
    for name, value in source.attrs.items():
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            target.attrs[name] = np.array(value, dtype=h5py.string_dtype())
            continue
        try:
            target.attrs[name] = value
        except TypeError, ValueError:
            target.attrs[name] = json.dumps(value)
