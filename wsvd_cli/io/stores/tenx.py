"""Cell Ranger's HDF5 files: `/matrix` from version 3 on, and before that a group for each genome."""

from typing import Any

import h5py

from wsvd_cli.engine.source import Array
from wsvd_cli.errors import DataError
from wsvd_cli.io.checks import check_shape, damaged
from wsvd_cli.io.dataset import Categories
from wsvd_cli.io.elements.layout import as_text, is_group
from wsvd_cli.io.elements.rows import stored_sparse
from wsvd_cli.io.elements.store import Store
from wsvd_cli.io.failures import listed
from wsvd_cli.io.genomes import check_genome, genes_of_genome
from wsvd_cli.io.parsed import Frame, ParsedDataset
from wsvd_cli.io.sources import select_columns
from wsvd_cli.io.workspace import Workspace

_SCANPY_NAMES = {"id": "gene_ids", "genes": "gene_ids", "feature_type": "feature_types"}


def matrix_groups(root: Any) -> list[str]:
    """The groups that hold one of Cell Ranger's matrices."""
    return [name for name, node in root.items() if is_group(node) and "barcodes" in node and "indptr" in node]


def read_tenx(store: Store, genome: str | None, workspace: Workspace) -> ParsedDataset:
    """The file's columns are cells, so its compressed columns are our compressed rows as they lie."""
    key = _choose_group(store, genome)
    group = store.root[key]
    n_genes, n_cells = map(int, group["shape"][...])
    check_shape(store.name, (n_cells, n_genes))
    features, names = (group["features"], "name") if key == "matrix" else (group, "gene_names")
    if (group["barcodes"].size, features[names].size) != (n_cells, n_genes):
        raise damaged(store.name, f"its names do not match its {n_cells:,} cells × {n_genes:,} genes")
    others = [name for name in features if name != names] if key == "matrix" else ["genes"]
    genes = Frame(as_text(features[names][...]), _feature_columns(features, others, n_genes))
    values = stored_sparse(store, key, (n_cells, n_genes)).within(workspace.memory, workspace.threads)
    if key == "matrix" and (kept := genes_of_genome(store.name, genes, genome)) is not None:
        genes, values = genes.take(kept), select_columns(values, kept)
    cells = Frame(as_text(group["barcodes"][...]))
    run = {name: value for name, value in store.root.attrs.items() if not name.isupper()}  # not PyTables' own
    return ParsedDataset(store.name, cells, genes, values, "columns", uns={"cellranger": run} if run else {})


def _choose_group(store: Store, genome: str | None) -> str:
    groups = matrix_groups(store.root)
    if "matrix" in groups:
        return "matrix"
    if genome is None and len(groups) > 1:
        raise DataError(
            f"{store.name} holds {len(groups)} genomes: {listed(groups)}. Choose one with --genome."
        )
    check_genome(store.name, genome, groups)
    return genome or groups[0]


def _feature_columns(features: Any, names: list[str], n_genes: int) -> dict[str, Array | Categories]:
    columns: dict[str, Array | Categories] = {}
    for name in names:
        node = features[name]
        if isinstance(node, h5py.Dataset) and node.shape == (n_genes,) and not name.startswith("_"):
            values = node[...] if node.dtype.kind in "biuf" else as_text(node[...])
            is_kind = name in ("feature_type", "genome")
            columns[_SCANPY_NAMES.get(name, name)] = Categories.of(values) if is_kind else values
    return columns
