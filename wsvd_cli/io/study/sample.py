"""One sample of a study, open for reading."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from wsvd_cli.engine.source import RowSource
from wsvd_cli.errors import WsvdError
from wsvd_cli.io.checks import starts_with_counts
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.failures import reading
from wsvd_cli.io.memory import MemoryDataset
from wsvd_cli.io.options import ReadOptions, UnsuitedOption
from wsvd_cli.io.parsed import ParsedDataset
from wsvd_cli.io.reading import open_in, say_what_was_read
from wsvd_cli.io.study.sheet import Sample
from wsvd_cli.io.workspace import Workspace

_COUNTS = re.compile(r"(raw[_.]?)?counts?|raw", re.IGNORECASE)


class OpenSample:
    """The samples share a workspace, in which each matrix that is held leaves less room for the next."""

    def __init__(self, sample: Sample, options: ReadOptions, workspace: Workspace) -> None:
        self.name, self.place, self._workspace = sample.name, sample.place, workspace
        self._matrices: dict[str | None, RowSource] = {}
        with self._blamed():
            data = sample.data
            self.dataset = (
                _open(data, options, workspace) if isinstance(data, Path) else MemoryDataset(data, workspace)
            )
        if isinstance(self.dataset, ParsedDataset):  # which has been read already
            self.matrix(None)

    def has_layer(self, name: str) -> bool:
        """A sample that has its counts in X, as any mtx file does, needs no layer of counts."""
        if name in self.dataset.keys("layers"):
            return True
        return bool(_COUNTS.fullmatch(name)) and self.dataset.has_x and starts_with_counts(self.matrix(None))

    def matrix(self, layer: str | None) -> RowSource:
        if layer and layer not in self.dataset.keys("layers") and self.has_layer(layer):
            layer = None
        if layer not in self._matrices:
            with self._blamed():
                self._matrices[layer] = self.dataset.matrix(layer)
            claim(self._workspace, self._matrices[layer])
        return self._matrices[layer]

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except WsvdError as error:
            error.args = (f"{self.place}: {error}",)
            raise


def claim(workspace: Workspace, source: RowSource) -> bool:
    """Take the size of a source that is not on disk from the workspace. Returns whether there was room."""
    if source.on_disk:
        return False
    left = workspace.memory - source.stored * (source.read(0, 1).dtype.itemsize + 4)
    workspace.memory = max(left, 0)
    return left >= 0


def _open(path: Path, options: ReadOptions, workspace: Workspace) -> Dataset:
    """In a mix of formats, each option holds for the samples that it can apply to."""
    try:
        with reading(path):
            dataset = open_in(path, options, workspace)
    except UnsuitedOption as error:
        return _open(path, replace(options, **dict.fromkeys(error.options)), workspace)
    say_what_was_read(dataset)
    return dataset
