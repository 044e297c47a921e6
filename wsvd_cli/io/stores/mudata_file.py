"""One modality of a MuData store. Each is a plain AnnData, under `mod`."""

import re
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Axis, Categories
from wsvd_cli.io.elements.decoding import read_column, read_index
from wsvd_cli.io.elements.editing import replacing
from wsvd_cli.io.elements.encoding import write_element
from wsvd_cli.io.elements.layout import child_keys, known_encoding
from wsvd_cli.io.elements.store import Store, open_for_writing
from wsvd_cli.io.failures import listed, reading
from wsvd_cli.io.parsed import Frame
from wsvd_cli.io.stores.anndata_file import StoredDataset
from wsvd_cli.io.workspace import Workspace

_RNA = re.compile(r"(m|sc|sn)?rna([ _-]?seq)?|gex|(gene[ _-]?)?expression|transcriptom(e|ics)", re.IGNORECASE)


class ModalityDataset(StoredDataset):
    """A modality, with the columns of obs that all the modalities share."""

    def __init__(self, store: Store, whole: Any, workspace: Workspace) -> None:
        super().__init__(store, workspace)
        self._whole = whole

    def keys(self, group: str) -> list[str]:
        return [*super().keys(group), *(self._shared if group == "obs" else ())]

    def column(self, axis: Axis, name: str) -> Array | Categories:
        return self._shared[name] if axis == "obs" and name in self._shared else super().column(axis, name)

    def save(self, path: Path) -> None:
        super().save(path)
        with open_for_writing(path, existing=True) as file, replacing(file, "obs", self._shared) as obs:
            for name, column in self._shared.items():
                write_element(obs, name, column)

    @cached_property
    def _shared(self) -> dict[str, Array | Categories]:
        """Without MuData's copies of each modality's own columns, which it calls `modality:column`."""
        with reading(self.name):
            obs, own = self._whole["obs"], super().keys("obs")
            copies = tuple(f"{name}:" for name in child_keys(self._whole["mod"]))
            columns = {
                name.replace("/", "_"): read_column(obs, key)
                for name, key in child_keys(obs).items()
                if name not in own and not name.startswith(copies)
            }
            shared = Frame(read_index(obs), columns)
            return shared.take(self._rows(shared.names)).columns if columns else {}

    def _rows(self, names: Array) -> Array:
        """Where each cell is among `names`. Where names repeat, `obsmap` tells: from 1, with 0 for absent."""
        if len(place := {name: row for row, name in enumerate(names)}) == len(names):
            return np.array([place[name] for name in self.labels("obs")])
        places = self._whole["obsmap"][self._store.prefix.rpartition("/")[2]][...].ravel()
        return np.argsort(places)[-self.shape[0] :]


def is_mudata(root: Any) -> bool:
    return "mod" in root and "X" not in root


def open_modality(store: Store, modality: str | None, workspace: Workspace) -> ModalityDataset:
    """The modality of that name, or else the RNA or the only one."""
    known_encoding(store.root)
    keys = child_keys(store.root["mod"])
    names = list(keys)
    found = [
        name for name in names if (name == modality if modality else _RNA.fullmatch(name) or len(names) == 1)
    ]
    if len(found) != 1:
        wanted = f"called {modality!r}" if modality else "that is plainly the RNA"
        raise DataError(
            f"{store.name} has no one modality {wanted}. It holds: {listed(names) or 'none'}. "
            f"Give the input as {store.name}{'/mod' * store.path.is_dir()}/NAME."
        )
    if others := [name for name in names if name not in found]:
        log.info(f"Reading the modality {found[0]!r}. The output will not hold {listed(others)}.")
    part = Store(store.path, f"{store.name}/{found[0]}", prefix=f"mod/{keys[found[0]]}")
    workspace.cleanup.callback(part.close)
    return ModalityDataset(part, store.root, workspace)
