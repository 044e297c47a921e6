"""Several open samples as one data set, whose rows are read from the samples as they are needed."""

import re
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from wsvd_cli.engine.pool import threaded
from wsvd_cli.engine.source import Array, MemorySource, RowSource
from wsvd_cli.events import log, stage
from wsvd_cli.io.dataset import INTENSITIES, Axis, Categories, Dataset, Slot
from wsvd_cli.io.elements.encoding import mark, require_dict, write_element, write_frame, write_rows
from wsvd_cli.io.elements.store import open_for_writing
from wsvd_cli.io.failures import listed
from wsvd_cli.io.parsed import Frame
from wsvd_cli.io.stores.copying import EARLY_BYTES
from wsvd_cli.io.study.columns import as_labels
from wsvd_cli.io.study.labels import SAMPLE, study_cells
from wsvd_cli.io.study.rows import Stacked, placed
from wsvd_cli.io.study.sample import OpenSample, claim
from wsvd_cli.io.study.sheet import Sheet
from wsvd_cli.io.workspace import Workspace
from wsvd_cli.io.write.atomic import temporary_sibling

STUDY = "wsvd_study"
UNSHARED = "wsvd_unshared"

_OF_A_FIT = re.compile(rf"(?!{UNSHARED})wsvd_")
_ROOM_TO_SAVE = 2**28  # bytes


class Study(Dataset):
    """`genes` are those of any sample, and `places` has each one's column in each sample, or -1.

    With `gaps` the matrices have them all, and NaN where a sample lacks one. Otherwise they have the genes
    that every sample measured, and the values of the rest are saved in obsm. `layer` is the one to be fitted.
    """

    def __init__(
        self,
        sheet: Sheet,
        samples: Sequence[OpenSample],
        genes: Frame,
        places: Array,
        gaps: bool,
        layer: str | None,
        workspace: Workspace,
    ) -> None:
        self.name = sheet.name
        self._samples = samples
        self._datasets = datasets = [sample.dataset for sample in samples]
        self._places, self._gaps, self._layer, self._workspace = places, gaps, layer, workspace
        self._kept = (places >= 0).all(axis=0) | gaps
        self._frames = {"obs": study_cells(sheet, datasets), "var": genes.take(self._kept)}
        self._unshared = genes.take(~self._kept)
        self._matrices: dict[str | None, RowSource] = {}
        self._early: tuple[Path, Future[None]] | None = None
        self.shape = len(self._frames["obs"]), len(self._frames["var"])
        self.annotations = list(dict.fromkeys(name for each in datasets for name in each.annotations))
        self._uns: dict[str, Any] = {STUDY: {"samples": [sample.name for sample in samples]}}
        if measured := next((dataset for dataset in datasets if dataset.holds_intensities), None):
            self._uns[INTENSITIES] = measured.get(("uns", INTENSITIES))

    def real_cells(self) -> Array | None:
        masks = [dataset.real_cells() for dataset in self._datasets]
        if all(mask is None for mask in masks):
            return None
        pairs = zip(masks, self._datasets, strict=True)
        return np.concatenate(
            [np.ones(each.shape[0], bool) if mask is None else mask for mask, each in pairs]
        )

    def labels(self, axis: Axis) -> Array:
        return self._frames[axis].names

    def keys(self, group: str) -> list[str]:
        if group == "layers":
            names = self._of_any("layers")
            return [name for name in names if all(sample.has_layer(name) for sample in self._samples)]
        return list(self._frames[group].columns if group in self._frames else self._group(group))

    def column(self, axis: Axis, name: str) -> Array | Categories:
        column = self._frames[axis].columns[name]
        return as_labels(column) if isinstance(column, np.ndarray) and column.dtype == object else column

    def get(self, slot: Slot) -> Any:
        return self._group(slot[0])[slot[1]]

    def matrix(self, layer: str | None = None) -> RowSource:
        layer = layer or self._layer_in_x
        if layer not in self._matrices:
            parts = self._parts(layer, self._kept)
            held = list(threaded(_held, map(self._with_room, parts), self._workspace.threads))
            self._matrices[layer] = Stacked.of(held, sum(part.stored for part in parts))
        return self._matrices[layer]

    def start_saving(self, output: Path) -> None:
        """Only a matrix that is in memory, and is all that there is to read."""
        with stage("reading"):
            workspace, source = self._workspace, self.matrix(self._layer)
        has_room = workspace.threads > 1 and workspace.memory > _ROOM_TO_SAVE
        if has_room and 8 * source.stored in EARLY_BYTES and not self._of_any("layers"):
            path = workspace.cleanup.enter_context(temporary_sibling(output.resolve()))
            self._early = (
                path,
                workspace.cleanup.enter_context(ThreadPoolExecutor(1)).submit(self._write, path),
            )

    def save(self, path: Path) -> None:
        early, self._early = self._early, None
        if early:
            early[1].result()
            shutil.move(early[0], path)
        else:
            self._write(path)

    def _write(self, path: Path) -> None:
        layers = [name for name in self.keys("layers") if name != "raw" or self._layer == name]
        matrices = {None: self._layer_in_x} | {name: name for name in layers}
        if matrices[None]:
            log.info(f"The samples' X are not all of one kind, so the layer {self._layer!r} stands in for X.")
        with open_for_writing(path) as file:
            mark(file, "anndata")
            for axis, frame in self._frames.items():
                write_frame(file, axis, frame.names, frame.columns)
            write_element(file, "uns", self._uns)
            write_element(file, "obsm", self._cell_arrays)
            for name, layer in matrices.items():
                parent = require_dict(file, "layers") if name else file
                write_rows(parent, name or "X", self.matrix(layer))
            if len(self._unshared):
                self._save_unshared(file, matrices)
        left = [f"layers[{name!r}]" for name in self._of_any("layers") if name not in layers]
        left += [f"obsm[{name!r}]" for name in self._of_any("obsm") if name not in self._cell_arrays]
        if left:
            log.warning(f"These stay in the samples' own files, as they cannot be joined: {listed(left)}.")

    def _save_unshared(self, file: Any, matrices: dict[str | None, str | None]) -> None:
        record = file["uns"][STUDY]
        write_frame(record, "unshared", self._unshared.names, self._unshared.columns)
        write_element(record, "measured", self._places[:, ~self._kept] >= 0)
        for name, layer in matrices.items():
            parts = self._parts(layer, ~self._kept)
            rows = Stacked.of(parts, sum(part.stored for part in parts))
            write_rows(file["obsm"], f"{UNSHARED}_{name}" if name else UNSHARED, rows)

    def _parts(self, layer: str | None, genes: Array) -> list[RowSource]:
        return [
            placed(sample.matrix(layer), places[genes], self._gaps)
            for sample, places in zip(self._samples, self._places, strict=True)
        ]

    def _with_room(self, part: RowSource) -> tuple[RowSource, bool]:
        """Whether to keep a copy of a sample with its genes in order, and not order them at each read."""
        return part, not isinstance(part, MemorySource) and claim(self._workspace, part)

    @cached_property
    def _layer_in_x(self) -> str | None:
        """The layer to be fitted, if some samples have no X, or hold in X what others hold in that layer."""
        has_x = all(dataset.has_x for dataset in self._datasets)
        return None if has_x and self._layer and self._all_have("layers", self._layer) else self._layer

    def _group(self, name: str) -> dict[str, Any]:
        return self._uns if name == "uns" else self._cell_arrays if name == "obsm" else {}

    @cached_property
    def _cell_arrays(self) -> dict[str, Array]:
        """The arrays in obsm that every sample has, in one shape."""
        arrays = {}
        for name in filter(lambda name: self._all_have("obsm", name), self._of_any("obsm")):
            parts = [dataset.get(("obsm", name)) for dataset in self._datasets]
            are_numbers = all(isinstance(part, np.ndarray) and part.dtype.kind in "biuf" for part in parts)
            if are_numbers and len({part.shape[1:] for part in parts}) == 1 and parts[0].ndim:
                arrays[name] = np.concatenate(parts)
        return arrays

    def _of_any(self, group: str) -> list[str]:
        """The names in any sample, but for the cells' part of a sample's own fit."""
        names = dict.fromkeys(name for dataset in self._datasets for name in dataset.keys(group))
        return [name for name in names if group != "obsm" or not _OF_A_FIT.match(name)]

    def _all_have(self, group: str, name: str) -> bool:
        return all(name in dataset.keys(group) for dataset in self._datasets)


def samples_of(dataset: Dataset) -> Categories | None:
    """Each cell's sample, in a study or in the file that was written from one."""
    if STUDY not in dataset.keys("uns") or SAMPLE not in dataset.keys("obs"):
        return None
    return as_labels(dataset.column("obs", SAMPLE))


def _held(choice: tuple[RowSource, bool]) -> RowSource:
    part, has_room = choice
    return MemorySource(part.read(0, part.shape[0])) if has_room else part
