"""Any supported input, opened as a data set."""

import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import h5py

from wsvd_cli.errors import DataError
from wsvd_cli.events import log
from wsvd_cli.io.dataset import Dataset
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.failures import reading
from wsvd_cli.io.ledger import note_read
from wsvd_cli.io.options import ReadOptions, UnsuitedOption
from wsvd_cli.io.stores.anndata_file import open_anndata
from wsvd_cli.io.stores.loom import is_loom, read_loom
from wsvd_cli.io.stores.mudata_file import is_mudata, open_modality
from wsvd_cli.io.stores.tenx import matrix_groups, read_tenx
from wsvd_cli.io.text.files import plain_name
from wsvd_cli.io.text.mtx.finding import find_matrix, is_matrix_file
from wsvd_cli.io.text.mtx.reader import read_mtx
from wsvd_cli.io.text.table.reader import read_table
from wsvd_cli.io.workspace import Workspace

_HDF5_SUFFIXES = (".h5ad", ".h5", ".hdf5", ".h5mu", ".loom")
_ZARR_MARKERS = ("zarr.json", ".zgroup")
_UNSUPPORTED = {
    (".rds", ".rda", ".rdata", ".qs", ".h5seurat"): "is an R object. Export the counts from R as h5ad or mtx",
    (".xlsx", ".xls", ".ods"): 'is a workbook. Save the sheet as "CSV UTF-8"',
    (".tar", ".tgz", ".bz2", ".xz", ".7z", ".rar"): "is an archive. Unpack it first",
}


@contextmanager
def open_dataset(
    path: Path, options: ReadOptions, *, memory: int, scratch: Path, threads: int = 1
) -> Iterator[Dataset]:
    """Open `path`, whatever its format, and say what was read.

    A matrix over `memory` bytes stays on disk: where it lies, or in a copy under `scratch` that lasts until
    the context ends.
    """
    workspace = Workspace(memory, scratch, threads)
    with workspace.cleanup:
        with reading(path):
            dataset = open_in(path, options, workspace)
        say_what_was_read(dataset)
        yield dataset


def say_what_was_read(dataset: Dataset) -> None:
    n_cells, n_genes = dataset.shape
    log.info(f"Read {n_cells:,} cells × {n_genes:,} genes from {dataset.name} (cells in {dataset.cells_in}).")


def is_h5ad(path: Path) -> bool:
    """Whether `path` is a file that an h5ad output is a whole copy of."""
    if not (path.is_file() and h5py.is_hdf5(path)):
        return False
    with closing(Store(path, str(path))) as store:
        return "obs" in store.root and not is_mudata(store.root)


def open_in(path: Path, options: ReadOptions, workspace: Workspace) -> Dataset:
    """Open `path` for as long as the workspace lasts."""
    if path.parent.is_file() and h5py.is_hdf5(path.parent):  # cells.h5mu/rna, as mudata has it
        return _open_store(path.parent, options, workspace, path.name)
    path.stat()
    name = plain_name(path)
    if path.is_dir():
        if any((path / marker).exists() for marker in _ZARR_MARKERS):
            return _open_store(path, options, workspace)
        return read_mtx(find_matrix(path, options.genome), options, workspace)
    note_read(path)
    for suffixes, reason in _UNSUPPORTED.items():
        if name.endswith(suffixes) and not _is_text_as_xls(path):
            raise DataError(f"{path} {reason}.")
    if name.endswith(".zip"):
        archive = zipfile.Path(workspace.cleanup.enter_context(zipfile.ZipFile(path)))
        return read_mtx(find_matrix(archive, options.genome), options, workspace)
    if name.endswith(_HDF5_SUFFIXES) and name != path.name.lower():
        raise DataError(f"{path} is a compressed HDF5 file. Unpack it with gunzip or unzstd first.")
    if name.endswith(_HDF5_SUFFIXES) or (path.is_file() and h5py.is_hdf5(path)):
        return _open_store(path, options, workspace)
    if is_matrix_file(path):
        return read_mtx(path, options, workspace)
    _refuse_genome(path, options)
    _refuse_label_files(path, options)
    return read_table(path, options, workspace)


def _is_text_as_xls(path: Path) -> bool:
    """Spectronaut and others give that name to tab-separated text."""
    with path.open("rb") as file:
        return path.suffix.lower() == ".xls" and b"\t" in (start := file.readline(512)) and b"\0" not in start


def _open_store(
    path: Path, options: ReadOptions, workspace: Workspace, modality: str | None = None
) -> Dataset:
    _refuse_label_files(path, options)
    options.refuse_columns(path)
    note_read(path)
    store = Store(path, str(path))
    workspace.cleanup.callback(store.close)
    if modality and not is_mudata(store.root):
        raise DataError(f"{path} is not MuData, so it has no modality {modality!r}. Give the file alone.")
    if not path.is_dir() and "obs" not in store.root and matrix_groups(store.root):
        return read_tenx(store, options.genome, workspace)
    _refuse_genome(path, options)
    if is_loom(store.root):
        if options.cells_in == "rows":
            raise UnsuitedOption(
                f"{path} is loom, whose columns are always the cells. Leave out --cells-in rows.", "cells_in"
            )
        return read_loom(store, workspace)
    if options.cells_in == "columns":
        raise UnsuitedOption(
            f"{path} is AnnData, whose rows are always the cells. Leave out --cells-in columns.", "cells_in"
        )
    if is_mudata(store.root):
        return open_modality(store, modality, workspace)
    return open_anndata(store, workspace)


def _refuse_genome(path: Path, options: ReadOptions) -> None:
    if options.genome is not None:
        raise UnsuitedOption(
            f"--genome chooses within Cell Ranger's h5 files and folders. Leave it out for {path}.", "genome"
        )


def _refuse_label_files(path: Path, options: ReadOptions) -> None:
    if options.cell_labels or options.gene_labels:
        raise UnsuitedOption(
            f"--cell-labels and --gene-labels go with an mtx file. {path} holds its own labels.",
            "cell_labels",
            "gene_labels",
        )
