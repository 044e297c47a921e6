"""Any supported input, opened as a data set."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wsvd_cli.events import log
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.failures import reading
from wsvd_cli.io.options import ReadOptions
from wsvd_cli.io.store import Store
from wsvd_cli.io.stored import open_anndata
from wsvd_cli.io.workspace import Workspace

__all__ = ["ReadOptions", "open_dataset"]


@contextmanager
def open_dataset(
    path: Path, options: ReadOptions, *, memory: int, scratch: Path, threads: int = 1
) -> Iterator[Dataset]:
    """Open `path`, whatever its format. A matrix over `memory` bytes stays on disk."""
    workspace = Workspace(memory, scratch, threads)
    with workspace.cleanup:
        with reading(path):
            store = Store(path, str(path))
            workspace.cleanup.callback(store.close)
            dataset = open_anndata(store, workspace)
        log.info(f"Read {dataset.shape[0]:,} cells × {dataset.shape[1]:,} genes from {path}.")
        yield dataset
